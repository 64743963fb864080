package main

import (
	"fmt"
	"log"
	"os"

	"google.golang.org/protobuf/proto"
	pb "maptools/v1"
)

func main() {
	var mapping pb.Mapping
	data, err := os.ReadFile(os.Args[1])
	if err == nil {
		err = proto.Unmarshal(data, &mapping)
	}
	if err != nil {
		log.Fatal(err)
	}
	tiles, sites := mapping.Deployment.Tiles, 0
	for _, tile := range tiles {
		sites += int(tile.Position.X + 100*tile.Position.Y)
	}
	fmt.Println(mapping.FormatVersion.Minor, len(tiles), sites, len(mapping.Params.GetInlineData()))
}
