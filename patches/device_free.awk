# Reads a header, and finds the code of its first DeviceFree: the tokens from `first` to `last`.
# It leaves out what cannot change the function's work: comments, layout, `const`, attributes and the text of messages.

BEGIN {
  RS = "\001"
  while ((status = (getline part < ENVIRON["HEADER"])) > 0) text = text (parts++ ? RS : "") part
  if (status < 0) exit 2
  RS = "\n"
  lines = split(text, line, "\n")
  line_start[1] = 1
  for (number = 1; number <= lines; number++) {
    scan(line[number], number)
    line_start[number + 1] = line_start[number] + length(line[number]) + 1
  }
  if (!find_function()) exit 1
}

# Appends one line's tokens to `token`, with their places in `token_line` and `token_end`.
function scan(source, number,    rest, continues, word) {
  continues = source ~ /\\$/
  if (!in_block_comment && !in_line_comment && source ~ /^[ \t]*#/) in_directive = 1
  for (rest = source; rest != "" && !in_line_comment; rest = substr(rest, RLENGTH + 1)) {
    if (in_block_comment) {
      if (!match(rest, /\*\//)) break
      RLENGTH += RSTART - 1
      in_block_comment = 0
    } else if (match(rest, /^\/\*/)) {
      in_block_comment = 1
    } else if (match(rest, /^\/\//)) {
      in_line_comment = 1
    } else if (!match(rest, /^([ \t\f]+|\\$|\[\[[^]]*\]\])/)) {
      match(rest, /^([A-Za-z0-9_]+|"([^"\\]|\\.)*"|'([^'\\]|\\.)*'|::|->|\+\+|--|&&|\|\||[-+*\/!=<>&|]=|.)/)
      word = substr(rest, 1, RLENGTH)
      add(word, number, line_start[number] + length(source) - length(rest) + RLENGTH)
    }
  }
  if (continues) return
  if (in_directive) add("#end", number, line_start[number] + length(source))
  in_directive = in_line_comment = 0
}

function add(word, number, end) {
  if (word == "const" || word == "noexcept") return
  if (word == "::" && token[tokens] !~ /^[A-Za-z_>]/) return
  if (word == "nullptr" || word == "NULL") word = "0"
  if (word ~ /^"/) {
    word = "\""
    if (token[tokens] == word) tokens--
  }
  if (word == "iterator" && token[tokens] == "::" && token[tokens - 1] == "BusyBlocks") {
    word = "auto"
    tokens -= 2
  }
  token[++tokens] = word
  token_line[tokens] = number
  token_end[tokens] = end
}

function find_function(    depth) {
  for (first = 1; first < tokens; first++) {
    if (token[first] == "cudaError_t" && token[first + 1] == "DeviceFree") break
  }
  for (last = first; last <= tokens; last++) {
    if (token[last] == "{") depth++
    if (token[last] == "}" && --depth == 0) return 1
  }
  return 0
}
