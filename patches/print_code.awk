# Follows device_free.awk, and prints the function's tokens.
BEGIN {
  for (position = first; position <= last; position++) print token[position]
}
