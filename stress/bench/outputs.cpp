#include "stress/bench/outputs.hpp"

#include <cstdio>
#include <string_view>

#include "stress/common/text.hpp"

namespace bench {

Outputs::Outputs(const Settings& settings) {
  stress::RequireDistinct({{"--json", settings.json},
                           {"--svg", settings.svg},
                           {"--peaks-svg", settings.peaks_svg},
                           {"--html", settings.html}},
                          {{"the input", settings.input}});
  const auto open = [](std::optional<stress::Output>& output, const std::string& name, std::string_view opening) {
    if (!name.empty()) output.emplace(name, std::vector{opening});
  };
  open(json, settings.json, "{");
  open(svg, settings.svg, "<");
  open(peaks_svg, settings.peaks_svg, "<");
  open(html, settings.html, "<");
  open(trace, settings.output, "Thread,");
}

void Outputs::Show(const std::string& text) const {
  bool taken = false;
  for (const auto* output : {&json, &svg, &peaks_svg, &html, &trace}) {
    taken = taken || (*output && (*output)->IsStandardOutput());
  }
  std::FILE* stream = taken ? stderr : stdout;
  // A failure stays on the stream until the program ends, so that the files are still written.
  std::fputs(stress::PrintableLines(text).c_str(), stream);
  std::fflush(stream);
}

}  // namespace bench
