// A comparison as a web page. All text goes through EscapeMarkup.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>

#include "stress/common/svg.hpp"
#include "stress/common/text.hpp"
#include "stress/replay/comparison.hpp"
#include "stress/replay/labels.hpp"

namespace replay {
namespace {

namespace svg = stress::svg;
using stress::EscapeMarkup;
using stress::FormatBytes;
using stress::WithPrefix;

constexpr const char* kPageHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 900px; margin: 24px auto;
       padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 1.5em; margin-bottom: 0 }
h2 { margin: 1.2em 0 0; padding-top: .6em; border-top: 1px solid #ccc; font-size: 1.25em }
h3 { font-size: 1em; margin: 1.2em 0 .3em }
p { margin: .3em 0 }
figure { margin: 0; overflow-x: auto }
svg { width: 100%; min-width: 600px; height: auto; font: 13px system-ui, sans-serif }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: 1px 10px; text-align: right }
th { border-bottom: 1px solid #999 }
.settings tr > :nth-child(-n+2) { text-align: left }
.labels tr > :nth-child(2) { text-align: left; white-space: normal; min-width: 12em; unicode-bidi: plaintext }
.labels div { width: 26px; height: 4px }
.recommended { background: #e3f1fa; font-weight: bold }
.bar { width: 240px }
.bar div { height: .8em; background: #d55e00 }
pre { background: #f4f4f4; padding: 12px; white-space: pre-wrap }
</style>
)";

struct Curve {
  const char* name;
  const char* colour;
  std::size_t Levels::* level;
};

using Curves = std::initializer_list<Curve>;

constexpr Curves kCurves{Curve{"reserved", "#777", &Levels::reserved}, Curve{"cached", "#009e73", &Levels::cached},
                         Curve{"live", "#d55e00", &Levels::live}, Curve{"requested", "#0072b2", &Levels::requested}};
constexpr Curves kHeapCurves{Curve{"mapped", "#777", &Levels::mapped},
                             Curve{"free in heap", "#cc79a7", &Levels::heap_free},
                             Curve{"largest free range", "#e69f00", &Levels::largest_free_range}};

constexpr double kPlotLeft = 70, kPlotRight = 870, kPlotTop = 34, kPlotBottom = 254;

/// One, two or five times a power of ten, of which up to five make `range`.
double TickStep(double range) {
  const double power = std::pow(10.0, std::floor(std::log10(range / 5)));
  for (const double multiple : {1, 2, 5}) {
    if (5 * multiple * power >= range) return multiple * power;
  }
  return 10 * power;
}

std::string TimeAxis(const Trace& trace, const Script& script) {
  const bool timed = trace.microseconds > 0;
  const double length = timed ? static_cast<double>(trace.microseconds) / 1e6 : static_cast<double>(script.operations);
  const double step = timed ? TickStep(length) : std::max(TickStep(length), 1.0);
  std::string markup;
  for (int tick = 0; tick * step <= length; ++tick) {
    const double x = kPlotLeft + ((kPlotRight - kPlotLeft) * tick * step / length);
    markup += svg::Text({x, kPlotBottom + 18}, fmt::format("{:g}", tick * step), svg::Anchor::kMiddle);
  }
  return markup + svg::Text({(kPlotLeft + kPlotRight) / 2, kPlotBottom + 36}, timed ? "seconds" : "operations",
                            svg::Anchor::kMiddle);
}

/// A line that is level across each span of the timeline.
std::vector<svg::Point> Steps(const std::vector<double>& heights) {
  std::vector<svg::Point> points{{kPlotLeft, kPlotBottom}};
  for (const double y : heights) {
    const double x = points.back().x;
    if (y != points.back().y || points.size() == 1) points.insert(points.end(), 2, {x, y});
    points.back().x += (kPlotRight - kPlotLeft) / Playback::kMoments;
  }
  return points;
}

/// Bytes against time.
class Plot {
 public:
  Plot(const Trace& trace, const Script& script, std::uint64_t highest) {
    const double range = std::max(static_cast<double>(highest), 5.0);
    const double step = TickStep(range);
    const int ticks = static_cast<int>(std::ceil(range / step));
    top_ = ticks * step;
    for (int tick = 0; tick <= ticks; ++tick) {
      markup_ += svg::GridLine({kPlotLeft, Y(tick * step)}, kPlotRight, WithPrefix(tick * step, "B"));
    }
    markup_ += TimeAxis(trace, script);
  }

  /// `read` gives the bytes at one moment of the timeline.
  template <typename Moments, typename Read>
  void AddCurve(const Moments& timeline, Read read, const svg::Stroke& stroke) {
    std::vector<double> heights;
    heights.reserve(timeline.size());
    for (const auto& moment : timeline) heights.push_back(Y(static_cast<double>(read(moment))));
    markup_ += svg::Line(Steps(heights), stroke);
  }

  [[nodiscard]] std::string Figure(const char* title, const std::string& keys = "") const {
    return "<figure>" + svg::Picture(900, 296, title, markup_ + keys) + "</figure>\n";
  }

 private:
  [[nodiscard]] double Y(double bytes) const { return kPlotBottom - ((kPlotBottom - kPlotTop) * bytes / top_); }

  double top_ = 0;
  std::string markup_;
};

std::string Timeline(const Trace& trace, const Script& script, const Playback& playback, const char* title,
                     Curves curves) {
  Plot plot(trace, script, playback.peak.reserved);
  std::string keys;
  svg::Point key{kPlotLeft, 12};
  for (const Curve& curve : curves) {
    const svg::Stroke stroke{curve.colour, 1.5};
    plot.AddCurve(playback.timeline, [&curve](const Levels& moment) { return moment.*curve.level; }, stroke);
    keys += svg::Key(key, stroke, fmt::format("{}, peak {}", curve.name, FormatBytes(playback.peak.*curve.level)));
    key.x += (kPlotRight - kPlotLeft) / static_cast<double>(curves.size());
  }
  return fmt::format("<h3>{}: {} {}</h3>{}", title, EscapeMarkup(playback.subject), EscapeMarkup(playback.bins),
                     plot.Figure(title, keys));
}

std::string CellsAs(const char* tag, const std::vector<std::string>& cells) {
  std::string html;
  for (const std::string& cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, EscapeMarkup(cell));
  return html;
}

std::string SettingsTable(const Table& rows, std::optional<std::size_t> recommended = std::nullopt) {
  std::string html = "<figure><table class=\"settings\"><tr>" + CellsAs("th", rows.front()) + "</tr>\n";
  for (std::size_t row = 1; row < rows.size(); ++row) {
    html += (recommended == row - 1 ? "<tr class=\"recommended\">" : "<tr>") + CellsAs("td", rows[row]) + "</tr>\n";
  }
  return html + "</table></figure>\n";
}

std::string WasteTable(const Playback& playback) {
  const auto wasted = [](const Tally& tally) { return tally.block_bytes - tally.requested_bytes; };
  std::string html = "<h3>Waste by size class</h3><figure><table><tr>" +
                     CellsAs("th", {playback.heap ? "block bytes, at most" : "block bytes", "allocations", "hit rate",
                                    "waste", "share of all waste", ""}) +
                     "</tr>\n";
  for (const auto& [bytes, tally] : playback.classes) {
    const double share = wasted(tally) / std::max(wasted(playback.total), 1.0);
    const std::string cells = CellsAs(
        "td", {bytes == Playback::kExactClass ? "exact" : std::to_string(bytes), std::to_string(tally.allocations),
               Percent(tally.HitRate()), Percent(tally.Waste()), Percent(share)});
    html += fmt::format("<tr>{}<td class=\"bar\"><div style=\"width: {}\"></div></td></tr>\n", cells, Percent(share));
  }
  return html + "</table></figure>\n";
}

/// The table is the legend, since a label may be too long for the picture.
std::string DrawLabels(const Trace& trace, const Script& script) {
  constexpr const char* kTitle = "Requested bytes by label";
  constexpr std::array kColours{"#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#999"};
  const std::vector<LabelHistory> labels = FollowLabels(trace, script, kColours.size() - 1);
  if (labels.empty()) return "";
  Plot plot(trace, script, std::max(labels.front().peak, labels.back().peak));
  std::string rows = "<tr>" + CellsAs("th", {"", "label", "peak", "live at the end", "allocations"}) + "</tr>\n";
  for (std::size_t rank = 0; rank < labels.size(); ++rank) {
    const LabelHistory& label = labels[rank];
    plot.AddCurve(label.timeline, [](std::uint64_t bytes) { return bytes; }, {kColours.at(rank), 1.5});
    rows += fmt::format("<tr><td><div style=\"background: {}\"></div></td>{}</tr>\n", kColours.at(rank),
                        CellsAs("td", {label.name, FormatBytes(label.peak), FormatBytes(label.last),
                                       std::to_string(label.allocations)}));
  }
  return fmt::format("<h3>{}</h3>{}<figure><table class=\"labels\">{}</table></figure>\n", kTitle, plot.Figure(kTitle),
                     rows);
}

std::string DrawSection(const Trace& trace, const Section& section) {
  std::string html =
      fmt::format("<h2>{}</h2><p>{}</p>\n{}", EscapeMarkup(section.script->Title()),
                  EscapeMarkup(DescribeSection(section)), SettingsTable(Tabulate(section), section.recommended));
  if (const Table heap = TabulateHeap(section); !heap.empty()) html += "<h3>Inside the heap</h3>" + SettingsTable(heap);
  const Playback& shown = section.playbacks[section.recommended.value_or(0)];
  if (shown.opaque || !shown.failure.empty()) return html + DrawLabels(trace, *section.script);
  html += Timeline(trace, *section.script, shown, "Bytes over time", kCurves);
  if (shown.heap) html += Timeline(trace, *section.script, shown, "The heap over time", kHeapCurves);
  return html + DrawLabels(trace, *section.script) + WasteTable(shown);
}

}  // namespace

std::string DrawPage(const std::string& title, const Trace& trace, const Comparison& comparison) {
  std::string html = kPageHead + fmt::format("<title>{0}</title>\n<h1>{0}</h1><p>{1}</p>\n", EscapeMarkup(title),
                                             EscapeMarkup(DescribeTrace(trace, comparison)));
  for (const std::string& note : trace.notes) html += "<p><b>Note</b>, " + EscapeMarkup(note) + "</p>\n";
  for (const Section& section : comparison.sections) html += DrawSection(trace, section);
  for (const std::string& remark : comparison.remarks) html += "<p><b>" + EscapeMarkup(remark) + "</b></p>\n";
  if (!comparison.code.empty())
    html += "<h2>Recommended settings</h2><pre>" + EscapeMarkup(FormatRecommendation(comparison)) + "</pre>\n";
  return html + "</html>\n";
}

}  // namespace replay
