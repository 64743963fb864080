#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "maptools/error.h"
#include "maptools/required_features.h"
#include "maptools/v1/deployment.pb.h"

namespace maptools {

// The integers on a bridge in one frame. Under the feature "unsigned_activations", the bytes of a
// bridge whose range exceeds 127 are to be read as std::uint8_t.
struct Stream {
  std::uint32_t images = 0;
  std::uint32_t height = 0;
  std::uint32_t width = 0;
  std::uint32_t channels = 0;
  std::vector<std::int8_t> values;  // [images][height][width][channels]
};

// A stream of zeros in the shape of a loaded artifact's bridge.
Stream ZeroStream(const v1::Bridge& bridge);

// The partial sums on a bridge of CUT_KIND_PARTIAL_SUMS in one frame. They are signed, and fit
// Precision.accumulator_bits.
struct SumStream {
  std::uint32_t images = 0;
  std::uint32_t height = 0;
  std::uint32_t width = 0;
  std::uint32_t channels = 0;
  std::vector<std::int32_t> values;  // [images][height][width][channels]
};

SumStream ZeroSums(const v1::Bridge& bridge);

// The params that a tile's config names, cut to the tile's columns. Empty where it names none.
// A pack does not repeat them: `columns` is xbar_num_ochan. The table's bytes are to be read as
// std::uint8_t where tqc.output_max exceeds the signed range of Precision.activation_bits.
struct TileMemory {
  std::vector<std::int32_t> bias;  // [columns]
  std::vector<std::int8_t> table;  // [1][entries], or [columns][entries]
};

// The part of a crossbar that a tile uses, from row 0 and column 0. It has xbar_num_ochan columns
// for each pixel of a pack.
struct CrossbarCells {
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
  std::vector<std::int8_t> weights;  // [rows][columns]
};

// All that the library asks of a chip. A method that fails throws.
//
// Programming is Reset, then every WriteTile, every WriteRouter and every WriteCrossbar. Then, for
// each frame and device segment, all its bridges are sent before any is received.
// References are valid only during the call.
//
// A driver sees one program at a time, as if it were the whole mapping: `program` is 0 in every
// tile and router, and a new phase starts with Reset. Bridges and segments keep their ids.
class Driver {
 public:
  virtual ~Driver() = default;

  // Forgets all programming and all data under way. The arguments are what the artifact needs.
  virtual void Reset(const v1::Mesh& mesh, const v1::Crossbar& crossbar,
                     const v1::Precision& precision) = 0;
  virtual void WriteTile(const v1::DeployedTile& tile, TileMemory memory) = 0;
  virtual void WriteRouter(const v1::Router& router) = 0;
  virtual void WriteCrossbar(const v1::PhysicalTile& position, CrossbarCells cells) = 0;

  // Hands a stream to every tile input that names the bridge. It must not wait for a later call.
  // A stream always has whole pictures, also where a tile takes only a rectangle of them.
  virtual void Send(std::uint32_t bridge, Stream stream) = 0;
  // Waits for the stream that the tiles' taps of this bridge make up.
  virtual Stream Receive(std::uint32_t bridge) = 0;

  // The required features that the driver and its chip handle. An artifact with any other is
  // refused before Reset. It need not list "programs", which the Runtime handles.
  virtual std::set<std::string> SupportedFeatures() const { return BaseFeatures(); }

  // Under the feature "physical_array", this follows Reset. It says how the chip is to spread the
  // weights of WriteCrossbar over its cells. An exact chip ignores it.
  virtual void WriteArray(const v1::PhysicalArray& /*array*/) {}

  // Under the feature "partial_sums", these take the place of Send and Receive for the bridges that
  // a root names as its `sums_input` and its `sums_output`.
  virtual void SendSums(std::uint32_t /*bridge*/, SumStream /*sums*/) {
    throw Error("the driver lists the feature 'partial_sums', but lacks Driver::SendSums");
  }
  virtual SumStream ReceiveSums(std::uint32_t /*bridge*/) {
    throw Error("the driver lists the feature 'partial_sums', but lacks Driver::ReceiveSums");
  }
};

}  // namespace maptools
