// The SVG of every chart and page. Each function gives markup, and escapes the text that it is given.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stress::svg {

struct Point {
  double x = 0;
  double y = 0;
};

struct Stroke {
  const char* colour = "#ddd";
  double width = 1;
  const char* dashes = "none";
};

enum class Anchor { kStart, kMiddle, kEnd };

inline constexpr const char* kInk = "#222";

/// A whole picture, for a file or for inside a page. `content` is markup.
std::string Picture(double width, double height, std::string_view title, const std::string& content);
/// `content` is markup, whose origin goes to `to`.
std::string Moved(Point to, const std::string& content);

/// `at` is on the baseline.
std::string Text(Point at, std::string_view text, Anchor anchor = Anchor::kStart, const char* colour = kInk);
std::string Heading(Point at, std::string_view bold, std::string_view rest);
std::string Line(const std::vector<Point>& points, const Stroke& stroke = {});
std::string Dot(Point centre, double radius, const char* colour);

/// A level line across a plot, with its value at the left.
std::string GridLine(Point left, double right, std::string_view value);
/// An entry of a legend: a short line from `at`, and then its name.
std::string Key(Point at, const Stroke& stroke, std::string_view name);

}  // namespace stress::svg
