// A tile's cells, DACs and ADCs, and the adders behind them. PhysicalArray in array.proto
// specifies them. The cells are ideal, but for what they leak while they hold 0.
module crossbar #(parameter ROWS = 1152, parameter COLUMNS = 1024);
  `include "maptools_layout.vh"
  `include "images.svh"
  localparam SIGNED = 1, OFFSET = 3;

  reg [31:0] chip[0:MT_CHIP_WORDS-1], tile[0:MT_TILE_WORDS-1], steps[0:COLUMNS-1];
  reg [7:0] image[0:ROWS*COLUMNS-1];
  // By array, physical column and row.
  shortint cells[0:2*COLUMNS*ROWS-1];
  // What the rows are given, and what their DACs drive in one conversion.
  int values[0:ROWS-1], drives[0:ROWS-1];
  longint totals[0:COLUMNS-1];
  int rows, columns, slices, height, width, part_bits, last_part;
  bit has_planes, is_unsigned;
  real leak, unit;

  task load(input string folder, input string place, input bit unsigned_inputs);
    string name;
    int array, top, left, used_rows, used_columns, r, c;
    `LOAD(chip, {folder, "/config/chip.hex"}, MT_CHIP_WORDS)
    `LOAD(tile, {folder, "/config/", place, "/tile.hex"}, MT_TILE_WORDS)
    slices = chip[MT_CHIP_SLICES];
    rows = tile[MT_TILE_ROWS];
    columns = tile[MT_TILE_COLUMNS] * slices;
    height = chip[MT_CHIP_SUBARRAY_ROWS];
    width = chip[MT_CHIP_SUBARRAY_COLUMNS];
    if (rows > ROWS || columns > COLUMNS) $fatal(1, "raise the parameters ROWS and COLUMNS");
    `LOAD(steps, {folder, "/config/", place, "/steps.hex"}, columns)
    for (array = 0; array < chip[MT_CHIP_ARRAYS]; array++)
      for (top = 0; top < rows; top += height)
        for (left = 0; left < columns; left += width) begin
          used_rows = least(height, rows - top);
          used_columns = least(width, columns - left);
          name = $sformatf("/a%0d_r%0d_c%0d.hex", array, top / height, left / width);
          `LOAD(image, {folder, "/cells/", place, name}, used_rows * used_columns)
          for (r = 0; r < used_rows; r++)
            for (c = 0; c < used_columns; c++)
              cells[(array * columns + left + c) * rows + top + r] =
                  widen(image[r*used_columns+c], chip[MT_CHIP_SIGN] != SIGNED);
        end
    is_unsigned = unsigned_inputs;
    last_part = chip[MT_CHIP_CONVERSIONS] - 1;
    part_bits = last_part ? chip[MT_CHIP_INPUT_BITS] : chip[MT_CHIP_ACTIVATION_BITS];
    has_planes = part_bits == 1;
    leak = $bitstoreal({chip[MT_CHIP_LEAK_HIGH], chip[MT_CHIP_LEAK_LOW]});
    unit = 1.0 / (64'd1 << tile[MT_TILE_STEP_SHIFT]);
  endtask

  function longint nearest_even(input real value);
    real below;
    below = $floor(value);
    nearest_even = below;
    if (value - below > 0.5 || (value - below == 0.5 && nearest_even[0])) nearest_even += 1;
  endfunction

  // Puts one part of each value on its row: a bit plane, or a digit of its size with its sign.
  task drive(input int part);
    int r, size;
    for (r = 0; r < rows; r++) begin
      size = values[r] < 0 && !has_planes ? -values[r] : values[r];
      drives[r] = (size >>> part * part_bits) & ((1 << part_bits) - 1);
      if (values[r] < 0 && !has_planes) drives[r] = -drives[r];
    end
    if (part == 0) for (r = 0; r < columns; r++) totals[r] = 0;
  endtask

  // Converts one physical column of the subarray whose first row is `top`, and adds the code up.
  task convert(input int part, top, array, column, output longint code);
    int r, stop, own, other, sum, driven;
    longint worth;
    sum = 0;
    driven = 0;
    stop = least(top + height, rows);
    own = (array * columns + column) * rows;
    other = chip[MT_CHIP_ARRAYS] > chip[MT_CHIP_CONVERTED_ARRAYS] ? own + columns * rows : 0;
    for (r = top; r < stop; r++)
      if (drives[r] != 0) begin
        sum += drives[r] * cells[own+r];
        if (other != 0) sum -= drives[r] * cells[other+r];
        driven += drives[r];
      end
    code = nearest_even((sum + leak * driven) / (steps[column] * unit));
    code = clamp(code, $signed(tile[MT_TILE_CODE_MIN]), tile[MT_TILE_CODE_MAX]);
    worth = steps[column];
    worth = worth << (part * part_bits + column % slices * chip[MT_CHIP_CELL_BITS]);
    if (has_planes && !is_unsigned && part == last_part) worth = -worth;
    totals[column/slices] = totals[column/slices] + (array ? -code : code) * worth;
  endtask

  // The partial sum of a column of weights, after its last conversion.
  function longint partial_sum(input int column);
    int r, given, places;
    real offset;
    given = 0;
    places = 0;
    offset = 0;
    if (chip[MT_CHIP_SIGN] == OFFSET) begin
      for (r = 0; r < rows; r++) given += values[r];
      for (r = 0; r < slices; r++) places += 1 << r * chip[MT_CHIP_CELL_BITS];
      offset = (1 << chip[MT_CHIP_WEIGHT_BITS] - 1) + leak * places;
    end
    partial_sum = nearest_even(totals[column] * unit - offset * given);
  endfunction
endmodule
