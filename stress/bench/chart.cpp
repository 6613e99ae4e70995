// Rate against threads: a line for each subject.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <stdexcept>

#include "stress/bench/figure.hpp"
#include "stress/common/text.hpp"

namespace bench {
namespace {

using stress::EscapeMarkup;
using stress::WithPrefix;

std::string Stroke(const Pen& pen) {
  return fmt::format(R"(fill="none" stroke="{}" stroke-width="2" stroke-dasharray="{}")", pen.colour, pen.dashes);
}

/// The cases of one workload and kind of memory, on logarithmic axes.
class Panel {
 public:
  explicit Panel(std::vector<const Case*> cases) : cases_(std::move(cases)) {
    std::sort(cases_.begin(), cases_.end(), [](auto* left, auto* right) { return left->threads < right->threads; });
    for (const Case* one : cases_) {
      for (const Measurement& measurement : one->subjects) {
        if (measurement.median <= 0 || one->threads == 0) throw std::runtime_error("a rate or thread count is zero");
        lowest_ = std::min(lowest_, static_cast<int>(std::floor(std::log10(measurement.median))));
        highest_ = std::max(highest_, static_cast<int>(std::floor(std::log10(measurement.median))) + 1);
      }
    }
  }

  [[nodiscard]] std::string Draw() const {
    const Case& first = *cases_.front();
    std::string svg = fmt::format(R"(<text x="{}" y="18"><tspan font-weight="bold">{}, {}</tspan>: {} a second</text>)",
                                  kLeft, EscapeMarkup(first.workload),
                                  first.memory == kBothMemories ? "device and pinned" : EscapeMarkup(first.memory),
                                  EscapeMarkup(first.unit));
    svg += Axes();
    for (auto pen = kPens.rbegin(); pen != kPens.rend(); ++pen) svg += Series(*pen);
    return svg;
  }

 private:
  [[nodiscard]] double X(const Case& one) const {
    const auto doublings = [&](const Case& to) {
      return std::log2(static_cast<double>(to.threads) / static_cast<double>(cases_.front()->threads));
    };
    const double span = doublings(*cases_.back());
    return kLeft + 10 + ((kRight - kLeft - 20) * (span > 0 ? doublings(one) / span : 0.5));
  }

  [[nodiscard]] double Y(double rate) const {
    return kBottom - ((kBottom - kTop) * (std::log10(rate) - lowest_) / (highest_ - lowest_));
  }

  [[nodiscard]] std::string Axes() const {
    std::string svg;
    for (int power = lowest_; power <= highest_; ++power) {
      const double rate = std::pow(10.0, power);
      svg += DrawGridLine(Y(rate), WithPrefix(rate));
    }
    for (const Case* one : cases_) svg += DrawLabelBelow(X(*one), 1, std::to_string(one->threads));
    return svg + DrawLabelBelow((kLeft + kRight) / 2, 2, "threads") + "\n";
  }

  [[nodiscard]] std::string Series(const Pen& pen) const {
    std::string points;
    std::string dots;
    for (const Case* one : cases_) {
      const Measurement* measurement = one->Find(pen.subject);
      if (measurement == nullptr) continue;
      points += fmt::format("{:.1f},{:.1f} ", X(*one), Y(measurement->median));
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5" fill="{}"/>)", X(*one), Y(measurement->median),
                          pen.colour);
    }
    return points.empty() ? "" : fmt::format("<polyline points=\"{}\" {}/>{}\n", points, Stroke(pen), dots);
  }

  std::vector<const Case*> cases_;
  int lowest_ = 400;  // Powers of ten.
  int highest_ = -400;
};

std::vector<Panel> GroupIntoPanels(const std::vector<Case>& cases) {
  std::vector<Panel> panels;
  std::set<const Case*> placed;
  for (const Case& first : cases) {
    std::vector<const Case*> group;
    for (const Case& one : cases) {
      const bool belongs = one.workload == first.workload && one.memory == first.memory && !one.subjects.empty();
      if (belongs && placed.insert(&one).second) group.push_back(&one);
    }
    if (!group.empty()) panels.emplace_back(group);
  }
  return panels;
}

void AddLegend(const std::vector<Case>& cases, Figure& figure) {
  constexpr int kPerRow = 5;
  figure.legend_height = 56;
  int shown = 0;
  for (const Pen& pen : kPens) {
    if (std::none_of(cases.begin(), cases.end(), [&](const Case& one) { return one.Find(pen.subject); })) continue;
    const int x = 24 + (shown % kPerRow * 170);
    const int y = 20 + (shown / kPerRow * 20);
    figure.legend += fmt::format("<path d=\"M{} {}h26\" {}/><text x=\"{}\" y=\"{}\">{}</text>\n", x, y, Stroke(pen),
                                 x + 32, y + 4, pen.subject);
    figure.legend_height = std::max(figure.legend_height, y + 16);
    ++shown;
  }
}

}  // namespace

std::string DrawChart(const Results& results) {
  const std::vector<Panel> panels = GroupIntoPanels(results.cases);
  if (panels.empty()) throw std::runtime_error("there are no rates to draw");
  Figure figure{"Allocator rates against threads",
                "Medians of all threads together, on logarithmic axes; higher is better."};
  AddLegend(results.cases, figure);
  for (const Panel& panel : panels) figure.panels.push_back(panel.Draw());
  return DrawFigure(figure, results);
}

}  // namespace bench
