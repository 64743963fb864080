#!/usr/bin/env bash
# Installs what `make test-codegen` needs on Debian 12: packages for the whole machine, and the
# rest under build/codegen-tools. Node.js, cargo and micromamba must be on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/build/codegen-tools

packages=(
  protobuf-compiler libprotobuf-dev protobuf-compiler-grpc libgrpc++-dev g++ cmake pkg-config
  nanopb libnanopb-dev
  golang-go protoc-gen-go protoc-gen-go-grpc golang-google-protobuf-dev golang-google-grpc-dev
  golang-github-golang-protobuf-1-5-dev
  default-jdk-headless libprotobuf-java libgrpc-java libgoogle-common-protos-java
  protobuf-compiler-grpc-java-plugin
  maven junit5 libmaven-compiler-plugin-java libmaven-resources-plugin-java libgeronimo-annotation-1.3-spec-java
)
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 \
    install -y -qq --no-install-recommends "${packages[@]}"
fi

# Runs `get_NAME FOLDER` unless it has succeeded before.
once() {
  [ -e "$tools/$1/.ready" ] && return
  rm -rf "${tools:?}/$1"
  mkdir -p "$tools"
  "get_$1" "$tools/$1"
  touch "$tools/$1/.ready"
}

# Enters a folder and sets `apt` to an apt-get with its state there, which leaves the machine's alone.
private_apt() {
  local folder=$1 kind=$2 suite=$3 mirror
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
  mkdir -p "$folder"/apt/{lists/partial,archives/partial,parts}
  cd "$folder"
  echo "$kind [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >apt/list
  touch apt/status
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$folder/apt/list" -o "Dir::Etc::SourceParts=$folder/apt/parts"
    -o "Dir::State::Lists=$folder/apt/lists" -o "Dir::State::status=$folder/apt/status"
    -o "Dir::Cache=$folder/apt" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
}

# Debian builds no package of protobuf's libraries for Kotlin and C#, but has their source.
get_protobuf() (
  private_apt "$1" deb-src bookworm
  "${apt[@]}" source --download-only protobuf
  tar -xf protobuf_*.orig.tar.* --strip-components=1 --wildcards '*/java/kotlin/src/main' \
    '*/csharp/src/Google.Protobuf/*'
  rm -r apt
)

# Debian 12 has no tonic. Debian 13's crates are only source, so they are unpacked, not installed.
get_crates() (
  private_apt "$1" deb trixie
  "${apt[@]}" install --simulate --no-install-recommends librust-{tonic,tonic-build,prost-types}-dev |
    awk '$1 == "Inst" && $2 ~ /^librust-/ { print $2 }' | xargs "${apt[@]}" download
  for package in *.deb; do dpkg-deb --extract "$package" .; done
  rm -r apt ./*.deb
)

# Debian's Kotlin is too old for protobuf's code, and Debian has no .NET.
get_conda() {
  micromamba create -y -q -p "$1" -c conda-forge --no-deps kotlin=2.3 dotnet-sdk=8 dotnet-runtime=8 \
    dotnet-aspnetcore=8
}

# Debian leaves out gRPC's generator for C#.
get_grpc() {
  micromamba create -y -q -p "$1" -c conda-forge libgrpc
}

once protobuf
once crates
once conda
once grpc
