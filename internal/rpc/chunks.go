package rpc

import (
	"io"
	"slices"

	"github.com/muster-registry/muster/internal/pb"
)

// ChunkBytes is the most of a snapshot that travels in one message.
const ChunkBytes = 256 << 10

// ChunkWriter sends what is written to it as chunks.
type ChunkWriter func(*pb.Chunk) error

func (send ChunkWriter) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, ChunkBytes) {
		// gRPC may still be using a message after Send.
		if err := send(&pb.Chunk{Data: slices.Clone(part)}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// ChunkReader reads the data of the chunks that receive gives.
func ChunkReader(receive func() (*pb.Chunk, error)) io.Reader { return &chunkReader{receive: receive} }

type chunkReader struct {
	receive func() (*pb.Chunk, error)
	unread  []byte
}

func (r *chunkReader) Read(into []byte) (int, error) {
	for len(r.unread) == 0 {
		chunk, err := r.receive()
		if err != nil {
			return 0, err
		}
		r.unread = chunk.Data
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// ChunkStream reads and writes the chunks of a stream that goes both ways.
func ChunkStream(receive func() (*pb.Chunk, error), send func(*pb.Chunk) error) io.ReadWriter {
	return struct {
		io.Reader
		io.Writer
	}{ChunkReader(receive), ChunkWriter(send)}
}
