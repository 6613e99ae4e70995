#include "stress/bench/figure.hpp"

#include <fmt/format.h>

#include "stress/common/text.hpp"

namespace bench {

std::string DrawFigure(const Figure& figure, const Results& results) {
  constexpr std::size_t kCaptionHeight = 26;
  const auto top = static_cast<std::size_t>(figure.legend_height);
  const std::size_t height = top + ((figure.panels.size() + 1) / 2 * kPanelHeight) + kCaptionHeight;
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" role="img" )"
      R"(font-family="sans-serif" font-size="12" fill="#222"><title>{2}</title>)"
      R"(<rect width="{0}" height="{1}" fill="#fff"/>)"
      "\n{3}",
      2 * kPanelWidth, height, figure.title, figure.legend);
  for (std::size_t index = 0; index < figure.panels.size(); ++index) {
    svg += fmt::format("<g transform=\"translate({} {})\">{}</g>\n", index % 2 * kPanelWidth,
                       top + (index / 2 * kPanelHeight), figure.panels[index]);
  }
  return svg + fmt::format("<text x=\"24\" y=\"{}\" fill=\"#666\">{}; {} CPUs. {}</text>\n</svg>\n", height - 10,
                           stress::EscapeMarkup(results.runtime), results.cpus, figure.caption);
}

std::string DrawGridLine(double y, const std::string& value) {
  return fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/><text x="{}" y="{:.1f}" text-anchor="end">{}</text>)",
                     kLeft, y, kRight, kLeft - 6, y + 4, value);
}

std::string DrawLabelBelow(double x, int line, const std::string& markup) {
  return fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x, kBottom + (16 * line), markup);
}

}  // namespace bench
