// Usage: client HOST:PORT MODEL.onnx ARTIFACT.pb
// It compiles a small model on a server without TLS, and prints the number of tiles.
package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	pb "maptools/v1"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// Calls `each` for every message of a stream.
func drain[T any](receive func() (T, error), each func(T)) {
	for message, err := receive(); err != io.EOF; message, err = receive() {
		each(must(message, err))
	}
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute)
	defer cancel()
	connection := must(grpc.Dial(os.Args[1], grpc.WithInsecure()))
	defer connection.Close()
	client := pb.NewMaptoolsServiceClient(connection)

	model := must(os.ReadFile(os.Args[2]))
	blob := &pb.Blob{Sha256: fmt.Sprintf("%x", sha256.Sum256(model)), Size: uint64(len(model))}
	upload := must(client.UploadBlob(ctx))
	check(upload.Send(&pb.UploadBlobRequest{Blob: blob, Data: model}))
	must(upload.CloseAndRecv())

	spec := &pb.JobSpec{Work: &pb.JobSpec_Compile{Compile: &pb.CompileSpec{
		Source:   &pb.CompileSpec_Model{Model: &pb.ModelRef{Sha256: blob.Sha256}},
		Settings: &pb.CompileSettings{Crossbar: &pb.Crossbar{Rows: 64, Cols: 16}},
	}}}
	job := must(client.CreateJob(ctx, &pb.CreateJobRequest{Spec: spec})).Job
	watch := must(client.WatchJob(ctx, &pb.WatchJobRequest{Id: job.Id}))
	drain(watch.Recv, func(update *pb.WatchJobResponse) { job = update.Job })
	result := job.GetCompile()
	if result == nil {
		log.Fatal(job.State, ": ", job.GetError().GetMessage())
	}

	var artifact []byte
	download := must(client.DownloadBlob(ctx, &pb.DownloadBlobRequest{Sha256: result.Artifact.Sha256}))
	drain(download.Recv, func(piece *pb.DownloadBlobResponse) { artifact = append(artifact, piece.Data...) })
	check(os.WriteFile(os.Args[3], artifact, 0o644))
	fmt.Println(result.Summary.Tiles)
}
