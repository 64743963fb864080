// api_test VECTORS CASE: one test of the public API, on the conformance vectors in that folder.

#include <cstring>
#include <fstream>
#include <iostream>

#include "support.h"

namespace maptools {
namespace {

using Folder = const std::filesystem::path&;

void Expect(bool holds, int line = __builtin_LINE()) {
  if (holds) return;
  std::cerr << "api_test.cc:" << line << " does not hold\n";
  std::exit(1);
}

Error ExpectError(const char* words, const std::function<void()>& action,
                  int line = __builtin_LINE()) {
  try {
    action();
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    Expect(std::strstr(error.what(), words), line);
    return error;
  }
  Expect(false, line);
  std::abort();
}

Artifact Vector(Folder vectors, const char* name) {
  return Artifact::Load(vectors / name / "artifact.pb", kAllFeatures);
}

std::vector<std::byte> Output(const Tensors& outputs) { return outputs.begin()->second.data; }

void Accessors(Folder vectors) {
  const Artifact whole = Vector(vectors, "segments");
  Expect(whole.host_graph().operators(0).op().op_type() == "Gather");
  Expect(whole.device_graph().bridges_size() == whole.deployment().bridges_size());
  const ParamView indices = whole.param(whole.host_graph().operators(0).op().inputs(1));
  Expect(indices.size == 4 * 8 && indices.data[0] == std::byte{3});
  ExpectError("no param 'absent'", [&] { whole.param("absent"); });
  const Artifact stripped = Vector(vectors, "stripped");
  Expect(ExpectError("has no", [&] { stripped.device_graph(); }).field() == "device_graph");
}

void FromBytes(Folder vectors) {
  v1::Mapping mapping = Vector(vectors, "residual").mapping();
  Expect(Artifact::FromBytes(mapping.SerializeAsString()).deployment().tiles_size() > 1);
  mapping.mutable_deployment()->mutable_tiles(1)->mutable_position()->set_x(99);
  const auto load = [&] { Artifact::FromBytes(mapping.SerializeAsString()); };
  Expect(ExpectError("is 99", load).field() == "deployment.tiles[1].position.x");
  mapping = Vector(vectors, "weights_file").mapping();
  ExpectError("by its path", load);
  mapping.mutable_params()->clear_storage();
  ExpectError("has no weights", load);
}

void Frames(Folder vectors) {
  FaultyBus bus;
  // The Runtime keeps the mapped weights alive.
  Runtime runtime(Vector(vectors, "weights_file"), bus);
  const Tensors noise = Noise(Vector(vectors, "weights_file").deployment().inputs());
  Tensors zeros = noise;
  std::fill(zeros["x"].data.begin(), zeros["x"].data.end(), std::byte{0});
  const auto first = Output(runtime.Run(noise));
  Expect(Output(runtime.Run(zeros)) != first && Output(runtime.Run(noise)) == first);
  Expect(bus.resets == 1);

  bus.on_receive = [](Stream& stream) { stream.values.pop_back(); };
  ExpectError("must carry", [&] { runtime.Run(noise); });
  bus.on_receive = [](Stream&) {};
  Expect(Output(runtime.Run(noise)) == first && bus.resets == 2);
}

void BadInputs(Folder vectors) {
  const Artifact artifact = Vector(vectors, "images");
  SoftwareChip chip;
  Runtime runtime(artifact, chip);
  const auto run = [&](const char* words, const std::function<void(Tensors&)>& spoil) {
    Tensors inputs = Noise(artifact.deployment().inputs());
    spoil(inputs);
    ExpectError(words, [&] { runtime.Run(inputs); });
  };
  run("lacks the tensor 'x'", [](Tensors& inputs) { inputs.clear(); });
  run("'y', which is unknown", [](Tensors& inputs) { inputs["y"]; });
  run("[3, 2, 3, 4]", [](Tensors& inputs) { inputs["x"].shape = {3, 2, 4, 3}; });
  run("is DATA_TYPE_INT32", [](Tensors& inputs) { inputs["x"].data_type = v1::DATA_TYPE_INT32; });
  run("287 bytes", [](Tensors& inputs) { inputs["x"].data.pop_back(); });
  run("NaN", [](Tensors& inputs) { std::memset(inputs["x"].data.data(), 0xff, 4); });

  Stream stream = ZeroStream(artifact.deployment().bridges(0));
  Expect(runtime.RunDeviceSegment(0, {{0, stream}}).size() == 1);
  ExpectError("no device segment 1", [&] { runtime.RunDeviceSegment(1, {}); });
  ExpectError("needs bridge 0", [&] { runtime.RunDeviceSegment(0, {}); });
  ExpectError("must carry", [&] { runtime.RunDeviceSegment(0, {{0, Stream{}}}); });
  ExpectError("does not enter", [&] { runtime.RunDeviceSegment(0, {{0, stream}, {1, stream}}); });
  stream.values[0] = 8;
  ExpectError("takes only values", [&] { runtime.RunDeviceSegment(0, {{0, stream}}); });
}

void Host(Folder vectors) {
  const Artifact artifact = Vector(vectors, "segments");
  SoftwareChip chip;
  const auto run = [&](const HostCallback& host) {
    Runtime(artifact, chip, host).Run(Noise(artifact.deployment().inputs()));
  };
  ExpectError("HostCallback", [&] { run({}); });
  ExpectError("host segment 0 lacks", [&] { run([](auto&, auto&) { return Tensors(); }); });
  ExpectError("its own", [&] { run([](auto&, auto&) -> Tensors { throw Error("its own"); }); });
}

// The chip has no source of truth but the bus.
void Bus(Folder vectors) {
  const Artifact artifact = Vector(vectors, "residual");
  const auto run = [&](const std::function<void(FaultyBus&)>& spoil) {
    FaultyBus bus;
    spoil(bus);
    return Output(RunOnNoise(artifact, bus));
  };
  const auto right = run([](auto&) {});
  Expect(right != run([](auto& bus) { bus.on_cells = [](auto& cells) { cells.weights[0] = 0; }; }));
  Expect(right == run([](auto& bus) { bus.on_tile = [](auto& tile, auto&) { tile.clear_id(); }; }));
  ExpectError("packet table", [&] {
    run([](auto& bus) { bus.on_router = [](auto& router) { router.clear_packet_table(); }; });
  });
  ExpectError("missing on a root", [&] {
    run([](auto& bus) { bus.on_router = [](auto& router) { router.clear_merge(); }; });
  });
  ExpectError("another size", [&] {
    run([](auto& bus) { bus.on_cells = [](auto& cells) { cells.weights.pop_back(); }; });
  });
  ExpectError("overflows the accumulator", [&] {
    run([](auto& bus) {
      bus.on_tile = [](auto&, auto& memory) { memory.bias.assign(memory.bias.size(), INT32_MAX); };
    });
  });
}

void ChipOrder(Folder vectors) {
  const Artifact artifact = Vector(vectors, "single_tile");
  const Stream zeros = ZeroStream(artifact.deployment().bridges(0));
  SoftwareChip chip;
  ExpectError("not programmed", [&] { chip.Send(0, zeros); });
  const Runtime programmer(artifact, chip);
  ExpectError("nothing to receive", [&] { chip.Receive(1); });
  chip.Send(0, zeros);
  Expect(chip.Receive(1).channels == 3);
  ExpectError("nothing to receive", [&] { chip.Receive(1); });
  ExpectError("reset it first", [&] { chip.WriteRouter({}); });
  chip.Send(0, zeros);
  ExpectError("before the last was received", [&] { chip.Send(0, zeros); });
  ExpectError("not programmed", [&] { chip.Receive(1); });
}

void Budget(Folder vectors) {
  const Artifact artifact = Vector(vectors, "images");
  SoftwareChip small({/*bytes=*/100, /*operations=*/1 << 20}), slow({1 << 20, 100});
  ExpectError("bytes, over its budget", [&] { Runtime(artifact, small); });
  ExpectError("operations, over its budget", [&] { Runtime(artifact, slow); });
  // One image takes 1,440 operations, and the frame has three.
  SoftwareChip one_image({1 << 20, 2000});
  Runtime runtime(artifact, one_image);
  ExpectError("over its budget", [&] { runtime.Run(Noise(artifact.deployment().inputs())); });
}

// Neither a program nor a driver gets a feature that it has not asked for.
void Features(Folder vectors) {
  const Artifact artifact = Vector(vectors, "packed_copies");
  const char* unlisted = "'replication', which this program does not list";
  ExpectError(unlisted, [&] { Artifact::Load(vectors / "packed_copies/artifact.pb"); });
  ExpectError(unlisted, [&] { Artifact::FromBytes(artifact.mapping().SerializeAsString()); });
  ExpectError("this runtime lacks", [&] {
    Artifact::Load(vectors / "refused/unknown_feature.pb", {true, {"quantized", "never_defined"}});
  });

  BaseBus old;
  const auto program = [&] { Runtime(artifact, old); };
  Expect(ExpectError("'replication', which the driver", program).field() == "required_features");
  ExpectError("'window_packing', which the driver",
              [&] { Runtime(Vector(vectors, "packs"), old); });
  Expect(old.resets == 0);
  for (const char* name : {"streams", "upsampling"}) RunOnNoise(Vector(vectors, name), old);

  FaultyBus bus;
  bus.features = {"quantized", "window_packing"};
  RunOnNoise(Vector(vectors, "packs"), bus);
  ExpectError("'replication'", [&] { Runtime(Vector(vectors, "strips"), bus); });
  ExpectError("'multi_stream'", [&] { Runtime(Vector(vectors, "streams"), bus); });
}

// With no loader in between, the chip itself refuses pixels that do not fit together.
void Pixels(Folder vectors) {
  const auto run = [&](const char* words, const std::function<void(v1::DeployedTile&)>& spoil) {
    FaultyBus bus;
    bus.on_tile = [&](v1::DeployedTile& tile, TileMemory&) { spoil(tile); };
    ExpectError(words, [&] { RunOnNoise(Vector(vectors, "strips"), bus); });
  };
  run("past the picture", [](auto& tile) { tile.mutable_config()->mutable_region()->set_top(9); });
  run("past the sent rectangle", [](auto& tile) { tile.clear_output_pixels(); });
  run("must bring each pixel", [](auto& tile) {
    auto& part = *tile.mutable_cast_inputs(0)->mutable_assembled()->mutable_parts(0);
    if (part.has_bridge()) part.mutable_pixels()->set_width(1);
  });
  run("exactly once for each pixel", [](auto& tile) {
    if (tile.config().region().left() > 0) tile.clear_bridge_taps();
  });
}

void Arrays(Folder vectors) {
  struct ArrayBus : FaultyBus {
    std::vector<unsigned> cell_bits;
    void WriteArray(const v1::PhysicalArray& array) override {
      Expect(resets == 1);
      cell_bits.push_back(array.cell_bits());
    }
  } sliced, plain;
  sliced.on_tile = [&](v1::DeployedTile& tile, TileMemory&) {
    Expect(sliced.cell_bits == std::vector{2u} && tile.adc_slice_steps_size() == 4);
  };
  RunOnNoise(Vector(vectors, "sliced"), sliced);
  RunOnNoise(Vector(vectors, "single_tile"), plain);
  Expect(sliced.cell_bits.size() == 1 && plain.cell_bits.empty());
  BaseBus old;
  ExpectError("'physical_array', which the driver",
              [&] { Runtime(Vector(vectors, "sliced"), old); });
}

// The one tensor of `infos`, from a vector's file.
template <class Infos>
Tensors Stored(const Infos& infos, Folder path) {
  Tensors tensors = Noise(infos);
  std::vector<std::byte>& data = tensors.begin()->second.data;
  std::ifstream file(path, std::ios::binary);
  Expect(file.read(reinterpret_cast<char*>(data.data()), data.size()).good());
  return tensors;
}

// A driver of release 1.0 serves as any chip in any phase, and never learns of the others.
void OldDrivers(Folder vectors) {
  LoadOptions options;
  options.features.insert("programs");
  for (const char* name : {"chips", "phases", "gather_cut", "divided_bridge"}) {
    const auto folder = vectors / name;
    ExpectError("'programs', which this program", [&] { Artifact::Load(folder / "artifact.pb"); });
    const Artifact artifact = Artifact::Load(folder / "artifact.pb", options);
    const v1::Deployment& deployment = artifact.deployment();
    Board<BaseBus> board(artifact);
    int tiles = 0;
    for (BaseBus& bus : board.chips) {
      bus.on_tile = [&](v1::DeployedTile& tile, TileMemory&) { tiles += tile.program() == 0; };
      bus.on_router = [](v1::Router& router) { Expect(router.program() == 0); };
    }
    Runtime runtime(artifact, board.drivers, [&](const v1::HostSegment& segment, const Tensors&) {
      return Stored(segment.outputs(), folder / "host0_output0.bin");
    });
    Expect(Output(runtime.Run(Stored(deployment.inputs(), folder / "input0.bin"))) ==
           Output(Stored(deployment.outputs(), folder / "output0.bin")));
    Expect(tiles == deployment.tiles_size());
  }
}

void WrongDrivers(Folder vectors) {
  const Artifact artifact = Vector(vectors, "partial_sums");
  FaultyBus first, second, spare;
  BaseBus old;
  const auto refuse = [&](const char* words, const std::vector<Driver*>& drivers) {
    ExpectError(words, [&] { Runtime(artifact, drivers); });
  };
  ExpectError("which makes 2, and the Runtime got 1", [&] { Runtime(artifact, first); });
  refuse("got 0", {});
  refuse("chip 1 is null", {&first, nullptr});
  refuse("chip 1 serves an earlier chip too", {&first, &first});
  refuse("'partial_sums', which the driver of chip 1", {&first, &old});
  Expect(first.resets == 0 && old.resets == 0);
  RunOnNoise(artifact, {&first, &second, &spare});
  Expect(spare.resets == 0);

  struct Boaster : BaseBus {
    std::set<std::string> SupportedFeatures() const override { return KnownFeatures(); }
  } boaster;
  ExpectError("lacks Driver::ReceiveSums", [&] { RunOnNoise(artifact, {&boaster, &second}); });
  ExpectError("lacks Driver::SendSums", [&] { RunOnNoise(artifact, {&first, &boaster}); });
}

std::vector<Tensors> Batch(const Artifact& artifact, unsigned frames) {
  std::vector<Tensors> batch;
  while (frames > 0) batch.push_back(Noise(artifact.deployment().inputs(), frames--));
  return batch;
}

std::vector<std::vector<std::byte>> Outputs(const std::vector<Tensors>& batch) {
  std::vector<std::vector<std::byte>> outputs;
  for (const Tensors& frame : batch) outputs.push_back(Output(frame));
  return outputs;
}

void Batches(Folder vectors) {
  // Chip 0 has programs of 3 and 2 tiles, and chip 1 has one of 4.
  const Artifact artifact = Vector(vectors, "copied_programs");
  Board<FaultyBus> board(artifact);
  std::vector<int> crossbars(2);
  for (int chip : {0, 1}) board.chips[chip].on_cells = [&, chip](auto&) { ++crossbars[chip]; };
  Runtime runtime(artifact, board.drivers);
  Expect(runtime.RunBatch({}).empty() && crossbars == std::vector{3, 4});
  const auto outputs = Outputs(runtime.RunBatch(Batch(artifact, 5)));
  Expect(crossbars == std::vector{5, 4} && std::set(outputs.begin(), outputs.end()).size() == 5);
  Expect(Outputs(runtime.RunBatch(Batch(artifact, 5))) == outputs);
  Expect(crossbars == std::vector{10, 4} && board.chips[0].resets == 4);

  auto spoilt = Batch(artifact, 5);
  spoilt[3].clear();
  ExpectError("frame 3: the input lacks", [&] { runtime.RunBatch(spoilt); });
  Expect(crossbars == std::vector{10, 4});

  auto expected = outputs.begin();
  for (const Tensors& frame : Batch(artifact, 5)) Expect(Output(runtime.Run(frame)) == *expected++);
  Expect(crossbars == std::vector{35, 4} && board.chips[1].resets == 1);

  // A host segment inside a program costs no further write.
  const Artifact phases = Vector(vectors, "phases");
  BaseBus old;
  Runtime(phases, old, NoisyHost).RunBatch(Batch(phases, phases.deployment().batch()));
  Expect(old.resets == 3);
}

// Whichever call to a driver fails, the next batch is right.
void Failures(Folder vectors) {
  const Artifact artifact = Vector(vectors, "partial_sums");
  Board<FaultyBus> board(artifact);
  int calls_left = -1;
  const auto count = [&](auto&...) {
    if (calls_left-- == 0) throw Error("the bus is down", "bus");
  };
  for (FaultyBus& bus : board.chips) {
    bus.on_tile = count, bus.on_router = count, bus.on_cells = count;
    bus.on_receive = count, bus.on_sums = count;
  }
  Runtime runtime(artifact, board.drivers);
  const auto run = [&] { return Outputs(runtime.RunBatch(Batch(artifact, 2))); };
  const auto right = run();
  calls_left = -1;
  run();
  std::set<std::string> messages;
  for (int call = 0, calls = -1 - calls_left; call < calls; ++call) {
    calls_left = call;
    const Error error = ExpectError("the bus is down", run);
    messages.insert(error.what());
    Expect(error.field() == "bus" && run() == right);
  }
  Expect(messages.size() == 6 && messages.count("frame 1: chip 0, phase 1: the bus is down"));

  struct Timeout : Error {
    using Error::Error;
  };
  board.chips[1].on_sums = [](auto&) { throw Timeout("too late"); };
  try {
    run();
    Expect(false);
  } catch (const Timeout&) {
  }
  board.chips[1].on_sums = [](SumStream& sums) { sums.values.pop_back(); };
  ExpectError("chip 1, phase 0: bridge 4 must carry", run);
  board.chips[1].on_sums = count;
  Expect(run() == right);
}

void Sums(Folder vectors) {
  v1::Mapping mapping = Vector(vectors, "partial_sums").mapping();
  mapping.mutable_deployment()->mutable_precision()->set_accumulator_bits(16);
  const Artifact artifact = Artifact::FromBytes(mapping.SerializeAsString(), kAllFeatures);
  Board<SoftwareChip> board(artifact);
  Runtime runtime(artifact, board.drivers);
  // The middle piece reads bridge 2, and has its sums come on bridge 3 and go on bridge 4.
  const Streams zeros{{2, ZeroStream(artifact.deployment().bridges(2))}};
  SumStream sums = ZeroSums(artifact.deployment().bridges(3));
  const auto run = [&] { return runtime.RunDeviceSegmentWithSums(1, {zeros, {{3, sums}}}); };
  sums.values[7] = -32768;
  Expect(run().sums.at(4).values == sums.values);
  sums.values[7] = 32768;
  ExpectError("takes only values from -32768 to 32767", run);
  ExpectError("needs bridge 3", [&] { runtime.RunDeviceSegmentWithSums(1, {zeros, {}}); });
  ExpectError("RunDeviceSegmentWithSums", [&] { runtime.RunDeviceSegment(1, zeros); });

  const auto refuse = [&](const char* words, const std::function<void(SoftwareChip&)>& misuse) {
    const Runtime programmer(artifact, board.drivers);
    ExpectError(words, [&] { misuse(board.chips[1]); });
  };
  refuse("no partial sums to receive", [](auto& chip) { chip.ReceiveSums(4); });
  refuse("no root takes", [&](auto& chip) { chip.SendSums(2, sums); });
  refuse("another shape", [](auto& chip) { chip.SendSums(3, {}); });
  refuse("before it used", [&](auto& chip) { chip.SendSums(3, sums), chip.SendSums(3, sums); });
  refuse("overflows", [&](auto& chip) { chip.SendSums(3, sums), chip.Send(2, zeros.at(2)); });
  refuse("another number of images", [&](auto& chip) {
    chip.SendSums(3, {1, 4, 4, 3, std::vector<std::int32_t>(48)});
    chip.Send(2, zeros.at(2));
  });
  refuse("program is 2", [&](auto& chip) { chip.WriteTile(artifact.deployment().tiles(5), {}); });
}

}  // namespace
}  // namespace maptools

int main(int, char** argv) {
  using namespace maptools;
  const std::map<std::string, void (*)(Folder)> cases{{"accessors", Accessors},
                                                      {"from_bytes", FromBytes},
                                                      {"frames", Frames},
                                                      {"bad_inputs", BadInputs},
                                                      {"host", Host},
                                                      {"bus", Bus},
                                                      {"chip_order", ChipOrder},
                                                      {"budget", Budget},
                                                      {"features", Features},
                                                      {"pixels", Pixels},
                                                      {"arrays", Arrays},
                                                      {"old_drivers", OldDrivers},
                                                      {"wrong_drivers", WrongDrivers},
                                                      {"batches", Batches},
                                                      {"failures", Failures},
                                                      {"sums", Sums}};
  cases.at(argv[2])(argv[1]);
}
