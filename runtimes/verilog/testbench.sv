// Feeds one tile its golden inputs, and stops at the first value that differs from a golden one.
//   vvp testbench +export=FOLDER +place=p0_x0_y0
module testbench #(parameter ROWS = 1152, parameter COLUMNS = 1024, parameter VALUES = 1 << 18);
  `include "maptools_layout.vh"
  `include "images.svh"

  reg clock = 0, in_valid = 0, in_is_sum = 0, start = 0;
  reg [7:0] in_stream;
  reg [31:0] in_index, in_value;
  wire done;
  wire [3:0] out_valid;
  wire [31:0] out_value;
  tile #(ROWS, COLUMNS, VALUES) dut (.*);
  always #1 clock = !clock;

  string folder, place;
  reg [31:0] chip[0:MT_CHIP_WORDS-1], t[0:MT_TILE_WORDS-1];
  reg [31:0] router[0:MT_ROUTER_WORDS-1], golden[0:MT_GOLDEN_WORDS-1];
  // Files: the inputs, the partial sums that arrive, and what is expected for each bit of out_valid.
  int given[0:64], arriving[0:4], expected[0:3];
  int bits[0:3], checked[0:3];

  function int open(input string name);
    open = $fopen({folder, "/golden/", name, ".hex"}, "r");
    if (open == 0) $fatal(1, "cannot open %s/golden/%s.hex", folder, name);
  endfunction

  function string kind_name(input int kind);
    if (kind == 0) kind_name = "code";
    else if (kind == 1) kind_name = "sum";
    else if (kind == 2) kind_name = "merged sum";
    else kind_name = "output";
  endfunction

  task open_files;
    int i;
    for (i = 0; i < t[MT_TILE_CASTS] + t[MT_TILE_ADDS]; i++)
      given[i] = open($sformatf("%s/input%0d", place, i));
    if (t[MT_TILE_SUMS_INPUT] != '1)
      arriving[0] = open($sformatf("bridge%0d", t[MT_TILE_SUMS_INPUT]));
    if (router[MT_ROUTER_MERGE_INPUTS] & 2) arriving[1] = open({place, "/from_west"});
    if (router[MT_ROUTER_MERGE_INPUTS] & 4) arriving[2] = open({place, "/from_east"});
    if (router[MT_ROUTER_MERGE_INPUTS] & 8) arriving[3] = open({place, "/from_north"});
    if (router[MT_ROUTER_MERGE_INPUTS] & 16) arriving[4] = open({place, "/from_south"});
    expected[0] = open({place, "/codes"});
    expected[1] = open({place, "/sums"});
    if (router[MT_ROUTER_MERGE_INPUTS] > 1) expected[2] = open({place, "/merged"});
    else expected[2] = open({place, "/sums"});
    bits[0] = golden[MT_GOLDEN_CODE_BITS];
    for (i = 1; i < 4; i++) bits[i] = 32;
    if (t[MT_TILE_SUMS_OUTPUT] != '1)
      expected[3] = open($sformatf("bridge%0d", t[MT_TILE_SUMS_OUTPUT]));
    else if (t[MT_TILE_IS_ROOT]) begin
      expected[3] = open({place, "/output"});
      bits[3] = 8;
    end
  endtask

  task feed(input int file, input bit is_sum, input int stream, count);
    int i;
    reg [31:0] word;
    for (i = 0; i < count; i++) begin
      if ($fscanf(file, "%h", word) != 1) $fatal(1, "%s: an input ends early", place);
      {in_valid, in_is_sum, in_stream, in_index, in_value} = {1'b1, is_sum, stream[7:0], i, word};
      @(negedge clock) in_valid = 0;
    end
  endtask

  always @(negedge clock)
    if (out_valid) begin : compare
      int kind, file;
      reg [31:0] word, value;
      kind = $clog2(out_valid);
      file = expected[kind];
      value = out_value & ~(~32'd0 << bits[kind]);
      if ($fscanf(file, "%h", word) != 1) word = 'x;
      if (value !== word)
        $fatal(1, "FAIL %s: %s %0d is %h, and the golden one is %h", place, kind_name(kind),
               checked[kind], value, word);
      checked[kind] = checked[kind] + 1;
    end

  initial begin : run
    int i, file, sums;
    reg [31:0] word;
    if (!$value$plusargs("export=%s", folder) || !$value$plusargs("place=%s", place))
      $fatal(1, "give +export=FOLDER and +place=PLACE");
    `LOAD(chip, {folder, "/config/chip.hex"}, MT_CHIP_WORDS)
    if (chip[MT_CHIP_VERSION] != MT_LAYOUT_VERSION) $fatal(1, "the export has another layout");
    `LOAD(t, {folder, "/config/", place, "/tile.hex"}, MT_TILE_WORDS)
    `LOAD(router, {folder, "/config/", place, "/router.hex"}, MT_ROUTER_WORDS)
    `LOAD(golden, {folder, "/golden/golden.hex"}, MT_GOLDEN_WORDS)
    dut.load(folder, place);
    open_files;
    sums = dut.packs_down * dut.packs_across * t[MT_TILE_COLUMNS];
    @(negedge clock);
    repeat (golden[MT_GOLDEN_FRAMES] * t[MT_TILE_IMAGES]) begin
      for (i = 0; i < t[MT_TILE_CASTS] + t[MT_TILE_ADDS]; i++)
        feed(given[i], 0, i, dut.starts[i+1] - dut.starts[i]);
      for (i = 0; i < 5; i++) if (arriving[i] != 0) feed(arriving[i], 1, i, sums);
      start = 1;
      @(negedge clock) start = 0;
      wait (done);
      @(negedge clock);
    end
    for (i = 0; i < 4; i++) begin
      file = expected[i];
      if (file != 0)
        if ($fscanf(file, "%h", word) == 1) $fatal(1, "FAIL %s: too few of %s", place, kind_name(i));
    end
    $display("PASS %s: %0d codes, %0d sums, %0d outputs", place, checked[0], checked[1], checked[3]);
    $finish;
  end
endmodule
