// Written by `maptools export`: the index of each field. Include it inside a module.

localparam MT_LAYOUT_VERSION = 1;

localparam MT_CHIP_VERSION = 0;
localparam MT_CHIP_MESH_WIDTH = 1;
localparam MT_CHIP_MESH_HEIGHT = 2;
localparam MT_CHIP_PROGRAMS = 3;
localparam MT_CHIP_BATCH = 4;
localparam MT_CHIP_PLACES = 5;
localparam MT_CHIP_BRIDGES = 6;
localparam MT_CHIP_CROSSBAR_ROWS = 7;
localparam MT_CHIP_CROSSBAR_COLUMNS = 8;
localparam MT_CHIP_WEIGHT_BITS = 9;
localparam MT_CHIP_ACTIVATION_BITS = 10;
localparam MT_CHIP_ACCUMULATOR_BITS = 11;
localparam MT_CHIP_ADC_BITS = 12;
localparam MT_CHIP_SIGN = 13;
localparam MT_CHIP_ARRAYS = 14;
localparam MT_CHIP_CONVERTED_ARRAYS = 15;
localparam MT_CHIP_CELL_BITS = 16;
localparam MT_CHIP_SLICES = 17;
localparam MT_CHIP_INPUT_BITS = 18;
localparam MT_CHIP_CONVERSIONS = 19;
localparam MT_CHIP_SUBARRAY_ROWS = 20;
localparam MT_CHIP_SUBARRAY_COLUMNS = 21;
localparam MT_CHIP_LEAK_HIGH = 22;
localparam MT_CHIP_LEAK_LOW = 23;
localparam MT_CHIP_WORDS = 24;

localparam MT_PROGRAM_CHIP = 0;
localparam MT_PROGRAM_PHASE = 1;
localparam MT_PROGRAM_WORDS = 2;

localparam MT_PLACE_PROGRAM = 0;
localparam MT_PLACE_X = 1;
localparam MT_PLACE_Y = 2;
localparam MT_PLACE_HAS_TILE = 3;
localparam MT_PLACE_WORDS = 4;

localparam MT_BRIDGE_TO_HOST = 0;
localparam MT_BRIDGE_SEGMENT = 1;
localparam MT_BRIDGE_CUT = 2;
localparam MT_BRIDGE_IMAGES = 3;
localparam MT_BRIDGE_HEIGHT = 4;
localparam MT_BRIDGE_WIDTH = 5;
localparam MT_BRIDGE_CHANNELS = 6;
localparam MT_BRIDGE_FIRST_CHANNEL = 7;
localparam MT_BRIDGE_MIN = 8;
localparam MT_BRIDGE_MAX = 9;
localparam MT_BRIDGE_WORDS = 10;

localparam MT_ROUTER_ROUTES = 0;
localparam MT_ROUTER_MERGE_INPUTS = 1;
localparam MT_ROUTER_MERGE_OUTPUT = 2;
localparam MT_ROUTER_WORDS = 3;

localparam MT_ROUTE_INPUT = 0;
localparam MT_ROUTE_VIRTUAL_CHANNEL = 1;
localparam MT_ROUTE_OUTPUTS = 2;
localparam MT_ROUTE_WORDS = 3;

localparam MT_TILE_LAYER = 0;
localparam MT_TILE_CLUSTER = 1;
localparam MT_TILE_BLOCK = 2;
localparam MT_TILE_INDEX = 3;
localparam MT_TILE_SEGMENT = 4;
localparam MT_TILE_IS_ROOT = 5;
localparam MT_TILE_IMAGES = 6;
localparam MT_TILE_ROWS = 7;
localparam MT_TILE_COLUMNS = 8;
localparam MT_TILE_CHANNELS = 9;
localparam MT_TILE_FIRST_CHANNEL = 10;
localparam MT_TILE_RUNS = 11;
localparam MT_TILE_CASTS = 12;
localparam MT_TILE_ADDS = 13;
localparam MT_TILE_SOURCES = 14;
localparam MT_TILE_SENDS = 15;
localparam MT_TILE_TAPS = 16;
localparam MT_TILE_AVERAGES = 17;
localparam MT_TILE_TABLES = 18;
localparam MT_TILE_CODE_MIN = 19;
localparam MT_TILE_CODE_MAX = 20;
localparam MT_TILE_STEP_SHIFT = 21;
localparam MT_TILE_INPUT_HEIGHT = 22;
localparam MT_TILE_INPUT_WIDTH = 23;
localparam MT_TILE_CONV_HEIGHT = 24;
localparam MT_TILE_CONV_WIDTH = 25;
localparam MT_TILE_KERNEL_HEIGHT = 26;
localparam MT_TILE_KERNEL_WIDTH = 27;
localparam MT_TILE_STRIDE_HEIGHT = 28;
localparam MT_TILE_STRIDE_WIDTH = 29;
localparam MT_TILE_DILATION_HEIGHT = 30;
localparam MT_TILE_DILATION_WIDTH = 31;
localparam MT_TILE_INPUT_DILATION_HEIGHT = 32;
localparam MT_TILE_INPUT_DILATION_WIDTH = 33;
localparam MT_TILE_PACK_HEIGHT = 34;
localparam MT_TILE_PACK_WIDTH = 35;
localparam MT_TILE_PAD_TOP = 36;
localparam MT_TILE_PAD_LEFT = 37;
localparam MT_TILE_READ_TOP = 38;
localparam MT_TILE_READ_LEFT = 39;
localparam MT_TILE_READ_HEIGHT = 40;
localparam MT_TILE_READ_WIDTH = 41;
localparam MT_TILE_SUMMED_TOP = 42;
localparam MT_TILE_SUMMED_LEFT = 43;
localparam MT_TILE_SUMMED_HEIGHT = 44;
localparam MT_TILE_SUMMED_WIDTH = 45;
localparam MT_TILE_REGION_TOP = 46;
localparam MT_TILE_REGION_LEFT = 47;
localparam MT_TILE_REGION_HEIGHT = 48;
localparam MT_TILE_REGION_WIDTH = 49;
localparam MT_TILE_SENT_TOP = 50;
localparam MT_TILE_SENT_LEFT = 51;
localparam MT_TILE_SENT_HEIGHT = 52;
localparam MT_TILE_SENT_WIDTH = 53;
localparam MT_TILE_GATHER_OFFSET = 54;
localparam MT_TILE_SUM_MIN = 55;
localparam MT_TILE_SUM_MAX = 56;
localparam MT_TILE_OUTPUT_MIN = 57;
localparam MT_TILE_OUTPUT_MAX = 58;
localparam MT_TILE_POOL_MODE = 59;
localparam MT_TILE_POOL_KERNEL_HEIGHT = 60;
localparam MT_TILE_POOL_KERNEL_WIDTH = 61;
localparam MT_TILE_POOL_STRIDE_HEIGHT = 62;
localparam MT_TILE_POOL_STRIDE_WIDTH = 63;
localparam MT_TILE_POOL_PAD_TOP = 64;
localparam MT_TILE_POOL_PAD_LEFT = 65;
localparam MT_TILE_COUNTED_TOP = 66;
localparam MT_TILE_COUNTED_LEFT = 67;
localparam MT_TILE_COUNTED_BOTTOM = 68;
localparam MT_TILE_COUNTED_RIGHT = 69;
localparam MT_TILE_RESIZE_HEIGHT = 70;
localparam MT_TILE_RESIZE_WIDTH = 71;
localparam MT_TILE_SUMS_INPUT = 72;
localparam MT_TILE_SUMS_OUTPUT = 73;
localparam MT_TILE_WINDOW_BUFFER = 74;
localparam MT_TILE_POOL_BUFFER = 75;
localparam MT_TILE_MERGE_BUFFER = 76;
localparam MT_TILE_GATHER_BUFFER = 77;
localparam MT_TILE_WORDS = 78;

localparam MT_RUN_ROWS = 0;
localparam MT_RUN_INPUT = 1;
localparam MT_RUN_OFFSET = 2;
localparam MT_RUN_DOWN = 3;
localparam MT_RUN_ACROSS = 4;
localparam MT_RUN_WORDS = 5;

localparam MT_INPUT_CHANNELS = 0;
localparam MT_INPUT_IS_UNSIGNED = 1;
localparam MT_INPUT_WORDS = 2;

localparam MT_SOURCE_INPUT = 0;
localparam MT_SOURCE_IS_BRIDGE = 1;
localparam MT_SOURCE_NUMBER = 2;
localparam MT_SOURCE_PIXELS_TOP = 3;
localparam MT_SOURCE_PIXELS_LEFT = 4;
localparam MT_SOURCE_PIXELS_HEIGHT = 5;
localparam MT_SOURCE_PIXELS_WIDTH = 6;
localparam MT_SOURCE_BUFFER = 7;
localparam MT_SOURCE_WORDS = 8;

localparam MT_SEND_VIRTUAL_CHANNEL = 0;
localparam MT_SEND_PIXELS_TOP = 1;
localparam MT_SEND_PIXELS_LEFT = 2;
localparam MT_SEND_PIXELS_HEIGHT = 3;
localparam MT_SEND_PIXELS_WIDTH = 4;
localparam MT_SEND_WORDS = 5;

localparam MT_TAP_BRIDGE = 0;
localparam MT_TAP_FIRST_CHANNEL = 1;
localparam MT_TAP_CHANNELS = 2;
localparam MT_TAP_OFFSET = 3;
localparam MT_TAP_WORDS = 4;

localparam MT_STEP_SIZE = 0;
localparam MT_STEP_WORDS = 1;

localparam MT_CHANNEL_BIAS = 0;
localparam MT_CHANNEL_MULTIPLIER = 1;
localparam MT_CHANNEL_SHIFT = 2;
localparam MT_CHANNEL_GATHER_MULTIPLIER = 3;
localparam MT_CHANNEL_WORDS = 4;

localparam MT_ENTRY_VALUE = 0;
localparam MT_ENTRY_WORDS = 1;

localparam MT_AVERAGE_DIVISOR = 0;
localparam MT_AVERAGE_MULTIPLIER = 1;
localparam MT_AVERAGE_SHIFT = 2;
localparam MT_AVERAGE_WORDS = 3;

localparam MT_GOLDEN_FRAMES = 0;
localparam MT_GOLDEN_ARITHMETIC = 1;
localparam MT_GOLDEN_CODE_BITS = 2;
localparam MT_GOLDEN_WORDS = 3;
