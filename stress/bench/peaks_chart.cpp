// Peak memory against rate: a dot for each subject.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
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

/// Lowest peak first.
std::vector<Dot> FindDots(const Results& results, const Case& one) {
  std::vector<Dot> dots;
  for (const Pen& pen : kPens) {
    const Measurement* measurement = one.Find(pen.subject);
    const double peak = WorstPeak(results, pen.subject);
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
    const std::string title =
        fmt::format(R"(<text x="{}" y="18"><tspan font-weight="bold">{}, {} thread{}</tspan>: )"
                    "peak reserved over requested</text>",
                    kLeft, stress::EscapeMarkup(one.workload), one.threads, one.threads == 1 ? "" : "s");
    const std::string unit = DrawLabelBelow((kLeft + kRight) / 2, 2, stress::EscapeMarkup(one.unit) + " a second");
    return title + Axes() + unit + "\n" + NamedDots();
  }

 private:
  [[nodiscard]] double X(double rate) const {
    return kLeft + ((kRight - kLeft) * (std::log10(rate) - lowest_power_) / (highest_power_ - lowest_power_));
  }
  [[nodiscard]] double Y(double peak) const { return kBottom - ((kBottom - kTop) * std::log2(peak) / doublings_); }

  [[nodiscard]] std::string Axes() const {
    std::string svg;
    for (int doubling = 0; doubling <= doublings_; ++doubling) {
      const double peak = std::exp2(doubling);
      svg += DrawGridLine(Y(peak), fmt::format("{:g}", peak));
      if (doubling < doublings_) svg += DrawGridLine(Y(1.5 * peak), fmt::format("{:g}", 1.5 * peak));
    }
    for (int power = lowest_power_; power <= highest_power_; ++power) {
      const double rate = std::pow(10.0, power);
      svg += fmt::format(R"(<path d="M{:.1f} {}V{}" stroke="#ddd"/>)", X(rate), kTop, kBottom);
      svg += DrawLabelBelow(X(rate), 1, stress::WithPrefix(rate));
    }
    return svg;
  }

  [[nodiscard]] std::string NamedDots() const {
    std::vector<Box> taken;
    taken.reserve(2 * dots_.size());
    for (const Dot& dot : dots_) taken.push_back({X(dot.rate), Y(dot.peak), Box::kHeight});
    std::string svg;
    for (std::size_t index = 0; index < dots_.size(); ++index) {
      const Pen& pen = *dots_[index].pen;
      const Box name = taken.emplace_back(PlaceName(taken[index], pen.subject, taken));
      svg += fmt::format(R"(<circle cx="{0:.1f}" cy="{1:.1f}" r="4.5" fill="{2}"/>)"
                         R"(<text x="{3:.1f}" y="{4:.1f}" text-anchor="middle" fill="{2}">{5}</text>)"
                         "\n",
                         taken[index].x, taken[index].y, pen.colour, name.x, name.y + 4, pen.subject);
    }
    return svg;
  }

  std::vector<Dot> dots_;
  int lowest_power_ = 0;  // Of ten.
  int highest_power_ = 0;
  int doublings_ = 0;
};

}  // namespace

std::string DrawPeaksChart(const Results& results) {
  Figure figure{"Peak memory against rate", "Peaks are the worst of the memory workloads. Lower right is best."};
  for (const Case& one : results.cases) {
    if (one.memory != kDeviceOnly) continue;
    const std::vector<Dot> dots = FindDots(results, one);
    if (!dots.empty()) figure.panels.push_back(Scatter(dots).Draw(one));
  }
  if (figure.panels.empty()) throw std::runtime_error("no allocator has both a peak and a rate of device memory");
  return DrawFigure(figure, results);
}

}  // namespace bench
