// What the charts share: a colour for each subject, a grid of panels and the page around them.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "stress/bench/results.hpp"
#include "stress/common/svg.hpp"
#include "stress/subjects/measured.hpp"

namespace bench {

namespace svg = stress::svg;

struct Pen {
  const char* subject;
  const char* colour;
  const char* dashes;

  [[nodiscard]] svg::Stroke Stroke() const { return {colour, 2, dashes}; }
};

inline constexpr std::array kPens{
    Pen{subjects::kHeapAttached, "#c51b7d", "none"}, Pen{subjects::kHeap, "#000000", "none"},
    Pen{subjects::kAttached, "#009e73", "none"},     Pen{subjects::kHardened, "#0072b2", "none"},
    Pen{subjects::kFine, "#56b4e9", "5 3"},          Pen{subjects::kCub, "#d55e00", "none"},
    Pen{subjects::kCubPatched, "#e69f00", "5 3"},    Pen{subjects::kSingleLock, "#cc79a7", "none"},
    Pen{subjects::kMallocAsync, "#6a3d9a", "none"},  Pen{subjects::kRmmPool, "#8c6d31", "5 3"},
    Pen{subjects::kRmmArena, "#808000", "none"},     Pen{subjects::kDriver, "#333333", "2 3"},
    Pen{subjects::kNone, "#999999", "5 3"},          Pen{subjects::kWaiting, "#0072b2", "2 3"}};

// A panel, and the edges of its plot.
inline constexpr int kPanelWidth = 440;
inline constexpr int kPanelHeight = 290;
inline constexpr double kLeft = 60, kRight = kPanelWidth - 20, kTop = 30, kBottom = kPanelHeight - 46;

/// The legend and the panels are markup.
struct Figure {
  std::string title;
  std::string caption;  // It follows the name of the machine.
  std::string legend{};
  int legend_height = 0;
  std::vector<std::string> panels{};  // Two to a row.
};

std::string DrawFigure(const Figure& figure, const Results& results);
/// Centred on `x`, in the first or second line below a panel's plot.
std::string DrawLabelBelow(double x, int line, const std::string& text);

}  // namespace bench
