// What the modules share. Include it inside a module.

// Reads exactly `count` words. $readmemh alone only warns of a file that is missing or short.
`define LOAD(memory, path, count) \
  if ((count) > 0) begin \
    if ((count) > $size(memory)) $fatal(1, "%s is too large; raise a parameter", path); \
    memory[(count)-1] = 'x; \
    $readmemh(path, memory, 0, (count) - 1); \
    if (^memory[(count)-1] === 1'bx) $fatal(1, "%s is missing or short", path); \
  end

function int least(input int one, other);
  least = one < other ? one : other;
endfunction

function longint clamp(input longint value, low, high);
  clamp = value < low ? low : value > high ? high : value;
endfunction

function int widen(input [7:0] value, input bit is_unsigned);
  widen = {{24{value[7] & !is_unsigned}}, value};
endfunction
