// Peak memory against rate: a dot for each subject.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "stress/bench/figure.hpp"
#include "stress/bench/sequence.hpp"
#include "stress/common/text.hpp"

namespace bench {
namespace {

struct Dot {
  const Pen* pen;
  double rate;
  double peak;
};

/// The highest of its medians in the workloads of kPeaks. Zero if it ran none, or reserves nothing.
double WorstPeak(const Results& results, const std::string& subject) {
  double worst = 0;
  for (const SequenceCase& one : results.sequences) {
    const SequenceCost* row = FindRow(one.subjects, subject);
    if (row != nullptr && IsOfPeaks(one.workload)) worst = std::max(worst, row->MedianOf(&SequenceRun::PeakRatio));
  }
  return worst;
}

using Peaks = std::map<const Pen*, double>;

/// Lowest peak first.
std::vector<Dot> FindDots(const Peaks& peaks, const Case& one) {
  std::vector<Dot> dots;
  for (const Pen& pen : kPens) {
    const Measurement* measurement = one.Find(pen.subject);
    const double peak = peaks.at(&pen);
    if (measurement == nullptr || peak < 1) continue;
    if (measurement->median <= 0 || std::isinf(peak)) throw std::runtime_error("a rate or a requested peak is zero");
    dots.push_back({&pen, measurement->median, peak});
  }
  std::stable_sort(dots.begin(), dots.end(), [](const Dot& left, const Dot& right) { return left.peak < right.peak; });
  return dots;
}

/// The room that a dot or a name takes, by its centre.
struct Box {
  static constexpr double kHeight = 12;
  double x;
  double y;
  double width;

  [[nodiscard]] bool Overlaps(const Box& other) const {
    return std::abs(x - other.x) < (width + other.width) / 2 && std::abs(y - other.y) < kHeight;
  }
};

/// A free place for a dot's name inside the panel: on any side of the dot, or else as near below or above as can be.
Box PlaceName(const Box& dot, std::string_view name, const std::vector<Box>& taken) {
  constexpr double kLetterWidth = 7;
  const double width = kLetterWidth * static_cast<double>(name.size());
  const auto is_free = [&taken](const Box& box) {
    return std::none_of(taken.begin(), taken.end(), [&box](const Box& other) { return box.Overlaps(other); });
  };
  const double aside = ((width + dot.width) / 2) + 1;
  for (int line = 0;; ++line) {
    const double rise = line * (Box::kHeight + 1);
    for (const double y : {dot.y - rise, dot.y + rise}) {
      for (const double x : {dot.x, dot.x + aside, dot.x - aside}) {
        const Box box{std::clamp(x, kLeft + (width / 2), kPanelWidth - (width / 2)), y, width};
        if (y >= kTop && is_free(box)) return box;
      }
    }
  }
}

/// The dots of one case, on logarithmic axes.
class Scatter {
 public:
  explicit Scatter(std::vector<Dot> dots) : dots_(std::move(dots)) {
    const auto [slowest, fastest] = std::minmax_element(
        dots_.begin(), dots_.end(), [](const Dot& left, const Dot& right) { return left.rate < right.rate; });
    lowest_power_ = static_cast<int>(std::floor(std::log10(slowest->rate)));
    highest_power_ = static_cast<int>(std::floor(std::log10(fastest->rate))) + 1;
    doublings_ = static_cast<int>(std::floor(std::log2(dots_.back().peak))) + 1;
  }

  [[nodiscard]] std::string Draw(const Case& one) const {
    const std::string name = fmt::format("{}, {} thread{}", one.workload, one.threads, one.threads == 1 ? "" : "s");
    return svg::Heading({kLeft, 18}, name, "peak reserved over requested") + Axes() +
           DrawLabelBelow((kLeft + kRight) / 2, 2, one.unit + " a second") + NamedDots();
  }

 private:
  [[nodiscard]] double X(double rate) const {
    return kLeft + ((kRight - kLeft) * (std::log10(rate) - lowest_power_) / (highest_power_ - lowest_power_));
  }
  [[nodiscard]] double Y(double peak) const { return kBottom - ((kBottom - kTop) * std::log2(peak) / doublings_); }

  [[nodiscard]] std::string Axes() const {
    const auto level = [this](double peak) {
      return svg::GridLine({kLeft, Y(peak)}, kRight, fmt::format("{:g}", peak));
    };
    std::string markup;
    for (int doubling = 0; doubling <= doublings_; ++doubling) {
      markup += level(std::exp2(doubling));
      if (doubling < doublings_) markup += level(1.5 * std::exp2(doubling));
    }
    for (int power = lowest_power_; power <= highest_power_; ++power) {
      const double rate = std::pow(10.0, power);
      markup += svg::Line({{X(rate), kTop}, {X(rate), kBottom}}) + DrawLabelBelow(X(rate), 1, stress::WithPrefix(rate));
    }
    return markup;
  }

  [[nodiscard]] std::string NamedDots() const {
    std::vector<Box> taken;
    taken.reserve(2 * dots_.size());
    for (const Dot& dot : dots_) taken.push_back({X(dot.rate), Y(dot.peak), Box::kHeight});
    std::string markup;
    for (std::size_t index = 0; index < dots_.size(); ++index) {
      const Pen& pen = *dots_[index].pen;
      const Box name = taken.emplace_back(PlaceName(taken[index], pen.subject, taken));
      markup += svg::Dot({taken[index].x, taken[index].y}, 4.5, pen.colour);
      markup += svg::Text({name.x, name.y + 4}, pen.subject, svg::Anchor::kMiddle, pen.colour);
    }
    return markup;
  }

  std::vector<Dot> dots_;
  int lowest_power_ = 0;  // Of ten.
  int highest_power_ = 0;
  int doublings_ = 0;
};

}  // namespace

std::string DrawPeaksChart(const Results& results) {
  Figure figure{"Peak memory against rate", "Peaks are the worst of the memory workloads. Lower right is best."};
  Peaks peaks;
  for (const Pen& pen : kPens) peaks[&pen] = WorstPeak(results, pen.subject);
  for (const Case& one : results.cases) {
    if (one.memory != kDeviceOnly) continue;
    const std::vector<Dot> dots = FindDots(peaks, one);
    if (!dots.empty()) figure.panels.push_back(Scatter(dots).Draw(one));
  }
  if (figure.panels.empty()) throw std::runtime_error("no allocator has both a peak and a rate of device memory");
  return DrawFigure(figure, results);
}

}  // namespace bench
