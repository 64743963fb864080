#include "wiring.h"

#include <map>
#include <tuple>

#include "checks.h"
#include "size_limits.h"

namespace maptools::internal {
namespace {

// A position within a program: the program, x and y. No hop leaves its program.
using Site = std::tuple<std::uint32_t, std::uint32_t, std::uint32_t>;

template <class Message>
Site SiteOf(const Message& part) {
  return {part.program(), part.position().x(), part.position().y()};
}

struct Hop {
  Site site;
  int port;  // by which it enters there
};

// Off the mesh, a coordinate wraps to one where there is no router.
Hop Leave(const Site& from, int port) {
  const auto [program, x, y] = from;
  if (port == v1::PORT_WEST) return {{program, x - 1, y}, v1::PORT_EAST};
  if (port == v1::PORT_EAST) return {{program, x + 1, y}, v1::PORT_WEST};
  if (port == v1::PORT_NORTH) return {{program, x, y - 1}, v1::PORT_SOUTH};
  return {{program, x, y + 1}, v1::PORT_NORTH};
}

bool IsPort(int port) { return port >= v1::PORT_LOCAL && port <= v1::PORT_SOUTH; }

void CheckPorts(const google::protobuf::RepeatedField<int>& ports, const Field& at) {
  at.Within("", Count(ports), 1, 5);
  for (int port : ports) {
    at.Require(IsPort(port) && std::count(ports.begin(), ports.end(), port) == 1, "",
               "has an unknown or a repeated port");
  }
}

std::string Describe(const Site& site) {
  const auto [program, x, y] = site;
  return "(" + std::to_string(x) + ", " + std::to_string(y) + ")" +
         (program ? " in program " + std::to_string(program) : "");
}

class Walk {
 public:
  Walk(const v1::Deployment& chip, const Field& at) : chip_(chip), at_(at) {
    for (const v1::DeployedTile& tile : chip.tiles()) {
      const Size index = tiles_.size();
      const bool is_new = tiles_.emplace(SiteOf(tile), index).second;
      at.Item("tiles", index).Require(is_new, "position", "holds another tile too");
      auto& sources = wiring_.sources.emplace_back();
      for (const Part& part : Parts(tile)) {
        if (part.virtual_channel) {
          waiting_[{SiteOf(tile), *part.virtual_channel}].push_back(sources.size());
        }
        sources.emplace_back();
      }
    }
    wiring_.clusters.resize(tiles_.size());
    for (const v1::Router& router : chip.routers()) AddRouter(router);
  }

  Wiring Follow() {
    std::vector<bool> is_merged(tiles_.size());
    for (Size index = 0; index < tiles_.size(); ++index) {
      const v1::MergeRoute* merge = MergeAt(SiteOf(Tile(index)));
      if (merge && merge->output() != v1::PORT_LOCAL) continue;
      FollowMerge(index);
      CheckSentPixels(Tile(index), at_.Item("tiles", index));
      for (Size member : wiring_.clusters[index]) is_merged[member] = true;
      for (Size output = 0; output < Count(Tile(index).output_channels()); ++output) {
        FollowPacket({index, output});
      }
    }
    for (Size index = 0; index < tiles_.size(); ++index) {
      const Field tile = at_.Item("tiles", index);
      tile.Require(is_merged[index], "", "has partial sums that reach no root");
    }
    if (!waiting_.empty()) {
      at_.Item("tiles", tiles_.at(waiting_.begin()->first.first))
          .Fail("", "waits on a virtual channel that no router delivers");
    }
    return std::move(wiring_);
  }

 private:
  const v1::DeployedTile& Tile(Size index) const { return At(chip_.tiles(), index); }

  const v1::MergeRoute* MergeAt(const Site& site) const {
    const auto found = routers_.find(site);
    return found != routers_.end() && found->second->has_merge() ? &found->second->merge()
                                                                 : nullptr;
  }

  void AddRouter(const v1::Router& router) {
    const Field at = at_.Item("routers", routers_.size());
    const Site site = SiteOf(router);
    at.Index("program", router.program(), std::max<Size>(Count(chip_.programs()), 1));
    at.Index("position.x", router.position().x(), chip_.mesh().width());
    at.Index("position.y", router.position().y(), chip_.mesh().height());
    at.Require(routers_.emplace(site, &router).second, "position", "holds another router too");
    Size index = 0;
    for (const v1::PacketRoute& row : router.packet_table()) {
      const Field item = at.Item("packet_table", index++);
      item.Require(IsPort(row.input()), "input", "is unknown");
      item.Index("virtual_channel", row.virtual_channel(), kMaxVirtualChannels);
      CheckPorts(row.outputs(), item["outputs"]);
      const Key key{site, row.input(), row.virtual_channel()};
      item.Require(unused_rows_.emplace(key, &row).second, "", "repeats an input and channel");
    }
    if (!router.has_merge()) return;
    const auto& inputs = router.merge().inputs();
    at.Require(tiles_.count(site) > 0, "merge", "has no tile beside it");
    CheckPorts(inputs, at["merge.inputs"]);
    at.Require(std::count(inputs.begin(), inputs.end(), v1::PORT_LOCAL) > 0, "merge.inputs",
               "lacks the local port");
    at.Require(IsPort(router.merge().output()), "merge.output", "is unknown");
  }

  // A router has one output, so walking back from the root meets none twice.
  void FollowMerge(Size root) {
    std::vector<Size>& cluster = wiring_.clusters[root];
    cluster.push_back(root);
    for (Size next = 0; next < cluster.size(); ++next) {
      const Site site = SiteOf(Tile(cluster[next]));
      const v1::MergeRoute* merge = MergeAt(site);
      if (!merge) continue;
      for (int port : merge->inputs()) {
        if (port == v1::PORT_LOCAL) continue;
        const Hop back = Leave(site, port);
        const v1::MergeRoute* sender = MergeAt(back.site);
        if (!sender || sender->output() != back.port) {
          at_.Fail("routers", "has " + Describe(site) + " wait for partial sums that " +
                                  "its neighbour does not send");
        }
        cluster.push_back(tiles_.at(back.site));
        CheckMember(cluster.back(), root);
      }
    }
    const bool lacks_arithmetic =
        chip_.has_precision() && !Tile(root).config().has_tqc() && !Tile(root).has_sums_output();
    at_.Item("tiles", root).Require(!lacks_arithmetic, "config.tqc", "is missing on a root");
  }

  void CheckMember(Size index, Size root) const {
    const Field at = at_.Item("tiles", index);
    const v1::DeployedTile& tile = Tile(index);
    at.Require(OnlyConvolves(tile) && !tile.has_sums_input() && !tile.has_sums_output(), "",
               "has a root's work, but its merge router sends its sums on");
    const auto sums = [](const v1::DeployedTile& of) {
      const v1::Extent& size = of.config().op().conv().output_size();
      const v1::OutputChannelConfig& columns = of.config().xbar_ocfg();
      return std::tuple(of.segment(), size.height(), size.width(), columns.first(), columns.end());
    };
    at.Require(sums(tile) == sums(Tile(root)), "", "merges into a root that computes other sums");
    const v1::TileConfig &own = tile.config(), &roots = Tile(root).config();
    at.Require(
        own.has_region() == roots.has_region() && RectOf(own.region()) == RectOf(roots.region()),
        "config.region", "differs from its root's");
    const Pack pack(own), roots_pack(roots);
    at.Require(pack.down.pixels == roots_pack.down.pixels &&
                   pack.across.pixels == roots_pack.across.pixels,
               "config.pack", "differs from its root's");
  }

  // Each row serves once, which refuses both loops and shared channels.
  void FollowPacket(const Source& source) {
    const Size root = source.root;
    const std::uint32_t channel = At(Tile(root).output_channels(), source.output);
    const auto fail = [&](const Site& site, const char* problem) {
      at_.Item("tiles", root)
          .Fail("output_channels", "has channel " + std::to_string(channel) + ", which at " +
                                       Describe(site) + " " + problem);
    };
    std::vector<Hop> pending{{SiteOf(Tile(root)), v1::PORT_LOCAL}};
    while (!pending.empty()) {
      const Hop hop = pending.back();
      pending.pop_back();
      const auto row = unused_rows_.extract({hop.site, hop.port, channel});
      if (row.empty()) fail(hop.site, "finds no row of its own in the packet table");
      for (int port : row.mapped()->outputs()) {
        if (port != v1::PORT_LOCAL) {
          pending.push_back(Leave(hop.site, port));
        } else if (!Deliver(source, hop.site, channel)) {
          fail(hop.site, "finds no free tile input");
        }
      }
    }
  }

  bool Deliver(const Source& source, const Site& site, std::uint32_t channel) {
    const auto parts = waiting_.extract({site, channel});
    if (parts.empty()) return false;
    for (Size part : parts.mapped()) wiring_.sources[tiles_.at(site)][part] = source;
    return true;
  }

  using Key = std::tuple<Site, int, std::uint32_t>;

  const v1::Deployment& chip_;
  const Field& at_;
  std::map<Site, Size> tiles_;
  std::map<Site, const v1::Router*> routers_;
  std::map<Key, const v1::PacketRoute*> unused_rows_;
  // The parts at a site to which nothing has delivered a virtual channel yet.
  std::map<std::pair<Site, std::uint32_t>, std::vector<Size>> waiting_;
  Wiring wiring_;
};

}  // namespace

Wiring FollowRouters(const v1::Deployment& chip, const Field& at) {
  return Walk(chip, at).Follow();
}

}  // namespace maptools::internal
