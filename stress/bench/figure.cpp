#include "stress/bench/figure.hpp"

#include <fmt/format.h>

namespace bench {

std::string DrawFigure(const Figure& figure, const Results& results) {
  constexpr double kCaptionHeight = 26;
  std::string content = figure.legend;
  double bottom = figure.legend_height;
  for (std::size_t index = 0; index < figure.panels.size(); ++index) {
    const bool is_left = index % 2 == 0;
    if (is_left) bottom += kPanelHeight;
    content += svg::Moved({is_left ? 0.0 : kPanelWidth, bottom - kPanelHeight}, figure.panels[index]);
  }
  const std::string caption = fmt::format("{}; {} CPUs. {}", results.runtime, results.cpus, figure.caption);
  content += svg::Text({24, bottom + kCaptionHeight - 10}, caption, svg::Anchor::kStart, "#666");
  return svg::Picture(2 * kPanelWidth, bottom + kCaptionHeight, figure.title, content);
}

std::string DrawLabelBelow(double x, int line, const std::string& text) {
  return svg::Text({x, kBottom + (16 * line)}, text, svg::Anchor::kMiddle);
}

}  // namespace bench
