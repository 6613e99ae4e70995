// Rate against threads: a line for each subject.
#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>
#include <utility>

#include "stress/bench/figure.hpp"
#include "stress/common/text.hpp"

namespace bench {
namespace {

using stress::WithPrefix;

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
    const std::string memory = first.memory == kBothMemories ? "device and pinned" : first.memory;
    std::string markup = svg::Heading({kLeft, 18}, first.workload + ", " + memory, first.unit + " a second") + Axes();
    for (auto pen = kPens.rbegin(); pen != kPens.rend(); ++pen) markup += Series(*pen);
    return markup;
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
    std::string markup;
    for (int power = lowest_; power <= highest_; ++power) {
      const double rate = std::pow(10.0, power);
      markup += svg::GridLine({kLeft, Y(rate)}, kRight, WithPrefix(rate));
    }
    for (const Case* one : cases_) markup += DrawLabelBelow(X(*one), 1, std::to_string(one->threads));
    return markup + DrawLabelBelow((kLeft + kRight) / 2, 2, "threads") + "\n";
  }

  [[nodiscard]] std::string Series(const Pen& pen) const {
    std::vector<svg::Point> points;
    std::string dots;
    for (const Case* one : cases_) {
      const Measurement* measurement = one->Find(pen.subject);
      if (measurement == nullptr) continue;
      points.push_back({X(*one), Y(measurement->median)});
      dots += svg::Dot(points.back(), 2.5, pen.colour);
    }
    return points.empty() ? "" : svg::Line(points, pen.Stroke()) + dots;
  }

  std::vector<const Case*> cases_;
  int lowest_ = 400;  // Powers of ten.
  int highest_ = -400;
};

std::vector<Panel> GroupIntoPanels(const std::vector<Case>& cases) {
  std::vector<std::vector<const Case*>> groups;
  std::map<std::pair<std::string, std::string>, std::size_t> places;  // In groups, by workload and memory.
  for (const Case& one : cases) {
    if (one.subjects.empty()) continue;
    const std::size_t place = places.try_emplace({one.workload, one.memory}, groups.size()).first->second;
    groups.resize(places.size());
    groups[place].push_back(&one);
  }
  return {groups.begin(), groups.end()};
}

void AddLegend(const std::vector<Case>& cases, Figure& figure) {
  constexpr int kPerRow = 5;
  figure.legend_height = 56;
  int shown = 0;
  for (const Pen& pen : kPens) {
    if (std::none_of(cases.begin(), cases.end(), [&](const Case& one) { return one.Find(pen.subject); })) continue;
    const int x = 24 + (shown % kPerRow * 170);
    const int y = 20 + (shown / kPerRow * 20);
    figure.legend += svg::Key({static_cast<double>(x), static_cast<double>(y)}, pen.Stroke(), pen.subject);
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
