# Follows device_free.awk. Prints the header with the patch applied, or exits with 1 if that does not fit DeviceFree.
# A hunk fits where the code is the same, whatever the comments and the layout.

BEGIN {
  removes = ENVIRON["REVERSE"] ? "+" : "-"
  adds = ENVIRON["REVERSE"] ? "-" : "+"
  header_tokens = tokens
  cursor = first
  copied_to = 1
  while ((status = (getline row < ENVIRON["PATCH"])) > 0) {
    if (row ~ /^@@/) {
      if (hunks++) apply_hunk()
      begin_hunk()
    } else if (hunks) {
      read_row(substr(row, 1, 1), substr(row, 2))
    }
  }
  if (status < 0) exit 2
  apply_hunk()
  printf "%s%s", result, substr(text, copied_to)
}

# The hunk's old code is scanned into the tokens after the header's. A change is a run of removed and added rows.
function begin_hunk() {
  tokens = header_tokens
  token[++tokens] = ";"
  base = tokens
  changes = in_change = plain_rows = in_block_comment = 0
}

# Plain rows have no code. They are counted so that a comment stays, or goes, with the code that it describes.
function read_row(sign, source,    before) {
  if (sign != removes && sign != adds) {
    in_change = 0
  } else if (!in_change) {
    in_change = ++changes
    from[changes] = to[changes] = tokens - base
    plain_above[changes] = plain_rows
    plain_first[changes] = plain_last[changes] = plain_rows = 0
    added[changes] = ""
  }
  if (sign == adds) {
    added[changes] = added[changes] source "\n"
    return
  }
  before = tokens
  scan(source, 0)
  plain_rows = tokens == before ? plain_rows + 1 : 0
  if (!in_change) return
  to[changes] = tokens - base
  if (from[changes] == to[changes]) plain_first[changes] = plain_rows
  else plain_last[changes] = plain_rows
}

function apply_hunk(    change) {
  # Only the first hunk of a race patch has no code around it. Its place is before the lock.
  if (tokens == base) token[++tokens] = "mutex"
  while (!hunk_is_at(cursor)) if (++cursor > last) exit 1
  for (change = 1; change <= changes; change++) apply_change(change, cursor + from[change], cursor + to[change] - 1)
  cursor += tokens - base
}

function hunk_is_at(position,    offset) {
  for (offset = 0; offset < tokens - base; offset++) {
    if (position + offset > last || token[position + offset] != token[base + 1 + offset]) return 0
  }
  return 1
}

# Replaces the tokens from `low` to `high`, which may be none.
function apply_change(change, low, high,    start, end) {
  if (low > high) {
    start = end = place_after(low - 1, plain_above[change])
  } else {
    start = place_before(low, plain_first[change])
    end = place_after(high, plain_last[change])
  }
  if (start < copied_to) start = copied_to
  result = result substr(text, copied_to, start - copied_to)
  if (substr(text, start - 1, 1) != "\n") result = result "\n"
  result = result added[change]
  copied_to = end
}

# These two give a place in the text between two tokens, up to `plain` lines away from the one that is named.
function place_after(position, plain,    number) {
  if (token_line[position] == token_line[position + 1]) return token_end[position]
  for (number = token_line[position] + 1; plain-- > 0 && is_plain(number); ) number++
  return line_start[number]
}

function place_before(position, plain,    number) {
  if (token_line[position - 1] == token_line[position]) return token_end[position - 1]
  for (number = token_line[position]; plain-- > 0 && is_plain(number - 1); ) number--
  return line_start[number]
}

function is_plain(number) { return line[number] ~ /^[ \t]*(\/\/.*)?$/ }
