// A behavioural tile with its merge router. It is programmed from an export's config/ and cells/,
// takes one image of each input, and then gives one value in each clock cycle.
module tile #(
    parameter ROWS = 1152,
    parameter COLUMNS = 1024,
    parameter VALUES = 1 << 18
) (
    input clock,
    // A value of the cast or gather input `in_stream`, or else a partial sum. A sum comes from the
    // port with that number, or from an earlier piece of a cut cluster if the number is 0.
    input in_valid, in_is_sum,
    input [7:0] in_stream,
    input [31:0] in_index, in_value,
    input start,
    output reg done = 0,
    // Bit 0 is for a code, 1 for its own sum, 2 for a merged sum and 3 for a root's output.
    output reg [3:0] out_valid = 0,
    output reg [31:0] out_value
);
  `include "maptools_layout.vh"
  `include "images.svh"
  localparam CODE = 1, SUM = 2, MERGED = 4, OUTPUT = 8;
  localparam INPUTS = 65;

  crossbar #(ROWS, COLUMNS) array ();

  reg [31:0] chip[0:MT_CHIP_WORDS-1], fields[0:MT_TILE_WORDS-1];
  reg [31:0] runs[0:ROWS*MT_RUN_WORDS-1], inputs[0:INPUTS*MT_INPUT_WORDS-1];
  reg [31:0] channels[0:COLUMNS*MT_CHANNEL_WORDS-1], entries[0:VALUES-1], averages[0:4095];
  int t[0:MT_TILE_WORDS-1];
  // The inputs lie one after another in `received`.
  int received[0:VALUES-1], starts[0:INPUTS], activated[0:VALUES-1];
  longint sums[0:VALUES-1];
  int packs_down, packs_across, table_entries;

  task load(input string folder, input string place);
    string own;
    int i, pixels;
    own = {folder, "/config/", place};
    `LOAD(chip, {folder, "/config/chip.hex"}, MT_CHIP_WORDS)
    `LOAD(fields, {own, "/tile.hex"}, MT_TILE_WORDS)
    for (i = 0; i < MT_TILE_WORDS; i++) t[i] = fields[i];
    table_entries = t[MT_TILE_SUM_MAX] - t[MT_TILE_SUM_MIN] + 1;
    `LOAD(runs, {own, "/runs.hex"}, t[MT_TILE_RUNS] * MT_RUN_WORDS)
    `LOAD(inputs, {own, "/inputs.hex"}, (t[MT_TILE_CASTS] + t[MT_TILE_ADDS]) * MT_INPUT_WORDS)
    if (t[MT_TILE_IS_ROOT] && t[MT_TILE_SUMS_OUTPUT] < 0)
      `LOAD(channels, {own, "/channels.hex"}, t[MT_TILE_CHANNELS] * MT_CHANNEL_WORDS)
    `LOAD(entries, {own, "/table.hex"}, t[MT_TILE_TABLES] * table_entries)
    `LOAD(averages, {own, "/averages.hex"}, t[MT_TILE_AVERAGES] * MT_AVERAGE_WORDS)
    array.load(folder, place, inputs[MT_INPUT_IS_UNSIGNED]);
    for (i = 0; i < t[MT_TILE_CASTS] + t[MT_TILE_ADDS]; i++) begin
      if (i < t[MT_TILE_CASTS]) pixels = t[MT_TILE_READ_HEIGHT] * t[MT_TILE_READ_WIDTH];
      else pixels = t[MT_TILE_SUMMED_HEIGHT] * t[MT_TILE_SUMMED_WIDTH];
      starts[i+1] = starts[i] + pixels * inputs[i*MT_INPUT_WORDS+MT_INPUT_CHANNELS];
    end
    packs_down = (t[MT_TILE_SUMMED_HEIGHT] - 1) / t[MT_TILE_PACK_HEIGHT] + 1;
    packs_across = (t[MT_TILE_SUMMED_WIDTH] - 1) / t[MT_TILE_PACK_WIDTH] + 1;
    if (starts[i] > VALUES || packs_down * packs_across * t[MT_TILE_COLUMNS] > VALUES)
      $fatal(1, "raise the parameter VALUES");
  endtask

  task emit(input [3:0] kind, input [31:0] value);
    out_valid <= kind;
    out_value <= value;
    @(posedge clock) out_valid <= 0;
  endtask

  function int input_value(input int stream, pixel, channel);
    input_value =
        received[starts[stream]+pixel*inputs[stream*MT_INPUT_WORDS+MT_INPUT_CHANNELS]+channel];
  endfunction

  // Where a window's tap lies in the read rectangle, or -1 if it holds 0. Axis 0 is down.
  function int tap_place(input int axis, pack, offset);
    int at, gap;
    at = t[MT_TILE_SUMMED_TOP+axis] + pack * t[MT_TILE_PACK_HEIGHT+axis];
    at = at * t[MT_TILE_STRIDE_HEIGHT+axis] + offset - t[MT_TILE_PAD_TOP+axis];
    gap = t[MT_TILE_INPUT_DILATION_HEIGHT+axis];
    tap_place = at / gap - t[MT_TILE_READ_TOP+axis];
    if (at < 0 || at % gap != 0 || tap_place < 0 || tap_place >= t[MT_TILE_READ_HEIGHT+axis])
      tap_place = -1;
  endfunction

  task read_crossbar(input int down, across);
    int run, row, y, x, i, part, top, pair, at;
    longint code, sum;
    row = 0;
    for (run = 0; run < t[MT_TILE_RUNS] * MT_RUN_WORDS; run += MT_RUN_WORDS) begin
      y = tap_place(0, down, runs[run+MT_RUN_DOWN]);
      x = tap_place(1, across, runs[run+MT_RUN_ACROSS]);
      for (i = 0; i < runs[run+MT_RUN_ROWS]; i++) begin
        array.values[row] = y < 0 || x < 0 ? 0 : input_value(
            runs[run+MT_RUN_INPUT], y * t[MT_TILE_READ_WIDTH] + x, runs[run+MT_RUN_OFFSET] + i);
        row++;
      end
    end
    for (part = 0; part < chip[MT_CHIP_CONVERSIONS]; part++) begin
      array.drive(part);
      for (top = 0; top < row; top += chip[MT_CHIP_SUBARRAY_ROWS])
        for (pair = 0; pair < chip[MT_CHIP_CONVERTED_ARRAYS]; pair++)
          for (i = 0; i < t[MT_TILE_COLUMNS] * chip[MT_CHIP_SLICES]; i++) begin
            array.convert(part, top, pair, i, code);
            emit(CODE, code);
          end
    end
    for (i = 0; i < t[MT_TILE_COLUMNS]; i++) begin
      at = (down * packs_across + across) * t[MT_TILE_COLUMNS] + i;
      sum = array.partial_sum(i);
      sums[at] = sums[at] + sum;
      emit(SUM, sum);
      emit(MERGED, sums[at]);
    end
  endtask

  function longint rounded(input longint value, input int shift);
    rounded = (value + ((64'sd1 << shift) >>> 1)) >>> shift;
  endfunction

  function longint accumulator(input longint value);
    longint half;
    half = 64'sd1 << chip[MT_CHIP_ACCUMULATOR_BITS] - 1;
    accumulator = clamp(value, -half, half - 1);
  endfunction

  // Bias, Add, the rescale and the table, for one channel of a pixel of the summed rectangle.
  task activate(input int y, x, c);
    int pack, pixel, at, own;
    longint sum, addend;
    pack = y / t[MT_TILE_PACK_HEIGHT] * packs_across + x / t[MT_TILE_PACK_WIDTH];
    pixel = y % t[MT_TILE_PACK_HEIGHT] * t[MT_TILE_PACK_WIDTH] + x % t[MT_TILE_PACK_WIDTH];
    at = y * t[MT_TILE_SUMMED_WIDTH] + x;
    own = c * MT_CHANNEL_WORDS;
    sum = sums[pack*t[MT_TILE_COLUMNS]+pixel*t[MT_TILE_CHANNELS]+c];
    sum = accumulator(sum + $signed(channels[own+MT_CHANNEL_BIAS]));
    sum = sum * $signed(channels[own+MT_CHANNEL_MULTIPLIER]);
    if (t[MT_TILE_ADDS]) begin
      addend = input_value(t[MT_TILE_CASTS], at, t[MT_TILE_GATHER_OFFSET] + c);
      sum = sum + addend * $signed(channels[own+MT_CHANNEL_GATHER_MULTIPLIER]);
    end
    sum = rounded(sum, channels[own+MT_CHANNEL_SHIFT]);
    sum = clamp(sum, t[MT_TILE_SUM_MIN], t[MT_TILE_SUM_MAX]);
    if (t[MT_TILE_TABLES])
      sum = $signed(entries[c%t[MT_TILE_TABLES]*table_entries+sum-t[MT_TILE_SUM_MIN]]);
    activated[at*t[MT_TILE_CHANNELS]+c] = sum;
  endtask

  // Where Pool's window starts for a pixel of the sent rectangle, in Conv's whole picture.
  function int window_start(input int axis, sent);
    window_start = (t[MT_TILE_SENT_TOP+axis] + sent) / t[MT_TILE_RESIZE_HEIGHT+axis] *
        t[MT_TILE_POOL_STRIDE_HEIGHT+axis] - t[MT_TILE_POOL_PAD_TOP+axis];
  endfunction

  function int counted(input int axis, first);
    int stop;
    stop = least(first + t[MT_TILE_POOL_KERNEL_HEIGHT+axis],
                 t[MT_TILE_CONV_HEIGHT+axis] + t[MT_TILE_COUNTED_BOTTOM+axis]);
    counted = stop + least(-first, t[MT_TILE_COUNTED_TOP+axis]);
  endfunction

  function longint pooled(input int top, left, c);
    int y, x, down, across, i;
    longint value, total, largest;
    total = 0;
    largest = -(64'sd1 << 32);
    for (down = 0; down < t[MT_TILE_POOL_KERNEL_HEIGHT]; down++)
      for (across = 0; across < t[MT_TILE_POOL_KERNEL_WIDTH]; across++) begin
        y = top + down - t[MT_TILE_SUMMED_TOP];
        x = left + across - t[MT_TILE_SUMMED_LEFT];
        if (y >= 0 && y < t[MT_TILE_SUMMED_HEIGHT] && x >= 0 && x < t[MT_TILE_SUMMED_WIDTH]) begin
          value = activated[(y*t[MT_TILE_SUMMED_WIDTH]+x)*t[MT_TILE_CHANNELS]+c];
          total += value;
          if (value > largest) largest = value;
        end
      end
    pooled = largest;
    for (i = 0; i < t[MT_TILE_AVERAGES] * MT_AVERAGE_WORDS; i += MT_AVERAGE_WORDS)
      if (averages[i+MT_AVERAGE_DIVISOR] == counted(0, top) * counted(1, left)) begin
        value = total * $signed(averages[i+MT_AVERAGE_MULTIPLIER]);
        value = rounded(value, averages[i+MT_AVERAGE_SHIFT]);
        pooled = clamp(value, t[MT_TILE_OUTPUT_MIN], t[MT_TILE_OUTPUT_MAX]);
      end
  endfunction

  // The sums of an earlier piece of a cut cluster. They join the root's after the merge router.
  longint earlier[0:VALUES-1];

  task run_image;
    int y, x, c, count;
    count = packs_down * packs_across * t[MT_TILE_COLUMNS];
    for (y = 0; y < packs_down; y++) for (x = 0; x < packs_across; x++) read_crossbar(y, x);
    if (t[MT_TILE_SUMS_INPUT] >= 0) for (c = 0; c < count; c++) sums[c] = sums[c] + earlier[c];
    if (t[MT_TILE_SUMS_OUTPUT] >= 0) for (c = 0; c < count; c++) emit(OUTPUT, accumulator(sums[c]));
    else if (t[MT_TILE_IS_ROOT]) begin
      for (y = 0; y < t[MT_TILE_SUMMED_HEIGHT]; y++)
        for (x = 0; x < t[MT_TILE_SUMMED_WIDTH]; x++)
          for (c = 0; c < t[MT_TILE_CHANNELS]; c++) activate(y, x, c);
      for (y = 0; y < t[MT_TILE_SENT_HEIGHT]; y++)
        for (x = 0; x < t[MT_TILE_SENT_WIDTH]; x++)
          for (c = 0; c < t[MT_TILE_CHANNELS]; c++)
            emit(OUTPUT, pooled(window_start(0, y), window_start(1, x), c));
    end
    for (c = 0; c < count; c++) sums[c] = 0;
  endtask

  always @(posedge clock) begin
    done <= 0;
    if (in_valid && !in_is_sum)
      received[starts[in_stream]+in_index] =
          widen(in_value[7:0], inputs[in_stream*MT_INPUT_WORDS+MT_INPUT_IS_UNSIGNED]);
    else if (in_valid && in_stream == 0) earlier[in_index] = $signed(in_value);
    else if (in_valid) sums[in_index] = sums[in_index] + $signed(in_value);
    else if (start) begin
      run_image;
      done <= 1;
    end
  end
endmodule
