// Numbers and names, as the tables and pictures show them.
#pragma once

#include <string>
#include <string_view>

namespace stress {

/// Three significant digits, and no exponent: "0.0123", "1.23", "1230".
std::string Rounded(double value);
/// "1.23 M", in powers of 1000.
std::string WithPrefix(double value, std::string_view unit = "");
inline std::string FormatBytes(std::size_t bytes) { return WithPrefix(static_cast<double>(bytes), "B"); }

/// Text from outside, made safe for a terminal and kept on one line. Each byte of a control character, or of invalid
/// UTF-8, becomes an escape such as \x1b. A second pass changes nothing.
std::string Printable(std::string_view text);
/// The same, but it keeps newlines and tabs.
std::string PrintableLines(std::string_view text);
/// PrintableLines, made safe between the tags, or in a quoted attribute, of XML, SVG or HTML.
std::string EscapeMarkup(std::string_view text);

}  // namespace stress
