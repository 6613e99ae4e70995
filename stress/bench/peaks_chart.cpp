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
    const std::string rate = fmt::format("{}: {} a second", one.workload, one.unit);
    return fmt::format(R"(<text x="{}" y="18"><tspan font-weight="bold">{} thread{}</tspan>: )"
                       "peak reserved over peak requested</text>",
                       kLeft, one.threads, one.threads == 1 ? "" : "s") +
           Axes() + DrawLabelBelow((kLeft + kRight) / 2, 2, stress::EscapeMarkup(rate)) + "\n" + NamedDots();
  }

 private:
  struct Name {
    double left;
    double right;
    double y;
  };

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

  /// Above its dot, inside the panel, and higher still if another name is in the way.
  [[nodiscard]] Name Place(const Dot& dot, const std::vector<Name>& placed) const {
    constexpr double kLetterWidth = 7;
    constexpr double kLineHeight = 13;
    const double width = kLetterWidth * static_cast<double>(std::string_view(dot.pen->subject).size());
    const double left = std::clamp(X(dot.rate) - (width / 2), kLeft, kPanelWidth - width);
    Name name{left, left + width, Y(dot.peak) - 8};
    const auto overlaps = [&name](const Name& other) {
      return name.left < other.right && other.left < name.right && std::abs(name.y - other.y) < kLineHeight;
    };
    while (std::any_of(placed.begin(), placed.end(), overlaps)) --name.y;
    return name;
  }

  [[nodiscard]] std::string NamedDots() const {
    std::string svg;
    std::vector<Name> placed;
    for (const Dot& dot : dots_) {
      const Name& name = placed.emplace_back(Place(dot, placed));
      svg += fmt::format(R"(<circle cx="{0:.1f}" cy="{1:.1f}" r="4.5" fill="{2}"/>)"
                         R"(<text x="{3:.1f}" y="{4:.1f}" text-anchor="middle" fill="{2}">{5}</text>)"
                         "\n",
                         X(dot.rate), Y(dot.peak), dot.pen->colour, (name.left + name.right) / 2, name.y,
                         dot.pen->subject);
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
  Figure figure{"Peak memory against rate",
                "Each allocator's worst peak in the memory workloads. Lower and further right is better."};
  for (const Case& one : results.cases) {
    if (one.memory != kDeviceOnly) continue;
    const std::vector<Dot> dots = FindDots(results, one);
    if (!dots.empty()) figure.panels.push_back(Scatter(dots).Draw(one));
  }
  if (figure.panels.empty()) throw std::runtime_error("no allocator has both a peak and a rate of device memory");
  return DrawFigure(figure, results);
}

}  // namespace bench
