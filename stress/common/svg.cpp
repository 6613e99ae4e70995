#include "stress/common/svg.hpp"

#include <fmt/format.h>

#include <array>

#include "stress/common/text.hpp"

namespace stress::svg {
namespace {

constexpr double kHalfLetter = 4;  // From the middle of a line of text to its baseline.
constexpr double kGap = 6;

}  // namespace

std::string Picture(double width, double height, std::string_view title, const std::string& content) {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" role="img" )"
      R"(font-family="sans-serif" font-size="12" fill="{2}"><title>{3}</title>)"
      R"(<rect width="{0}" height="{1}" fill="#fff"/>)"
      "\n{4}</svg>\n",
      width, height, kInk, EscapeMarkup(title), content);
}

std::string Moved(Point to, const std::string& content) {
  return fmt::format("<g transform=\"translate({} {})\">{}</g>\n", to.x, to.y, content);
}

std::string Text(Point at, std::string_view text, Anchor anchor, const char* colour) {
  constexpr std::array kAnchors{"start", "middle", "end"};
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)", at.x, at.y,
                     kAnchors.at(static_cast<std::size_t>(anchor)), colour, EscapeMarkup(text));
}

std::string Heading(Point at, std::string_view bold, std::string_view rest) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}"><tspan font-weight="bold">{}</tspan>: {}</text>)", at.x, at.y,
                     EscapeMarkup(bold), EscapeMarkup(rest));
}

std::string Line(const std::vector<Point>& points, const Stroke& stroke) {
  std::string list;
  for (const Point& point : points) list += fmt::format("{:.1f},{:.1f} ", point.x, point.y);
  return fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="{}" stroke-dasharray="{}"/>)"
                     "\n",
                     list, stroke.colour, stroke.width, stroke.dashes);
}

std::string Dot(Point centre, double radius, const char* colour) {
  return fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}" fill="{}"/>)", centre.x, centre.y, radius, colour);
}

std::string GridLine(Point left, double right, std::string_view value) {
  return Line({left, {right, left.y}}) + Text({left.x - kGap, left.y + kHalfLetter}, value, Anchor::kEnd);
}

std::string Key(Point at, const Stroke& stroke, std::string_view name) {
  const double end = at.x + 26;
  return Line({at, {end, at.y}}, stroke) + Text({end + kGap, at.y + kHalfLetter}, name);
}

}  // namespace stress::svg
