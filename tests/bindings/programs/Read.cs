using System;
using System.IO;
using System.Linq;
using Maptools.V1;

var mapping = Mapping.Parser.ParseFrom(File.ReadAllBytes(args[0]));
var tiles = mapping.Deployment.Tiles;
var sites = tiles.Sum(tile => tile.Position.X + 100 * tile.Position.Y);
Console.WriteLine($"{mapping.FormatVersion.Minor} {tiles.Count} {sites} {mapping.Params.InlineData.Length}");
