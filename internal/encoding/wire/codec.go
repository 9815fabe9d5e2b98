package wire

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// The windows of flow control are fixed. To size them itself, gRPC would answer each lone
// frame with a ping and an update, which takes longer than the frame.
const (
	StreamWindow     = 4 * FrameSize // 40 MB a second over a round trip of 100 ms
	ConnectionWindow = 16 * FrameSize
)

// A Codec is a gRPC codec for protobuf that uses [Buffers], and decodes by calling the function
// itself. The function must keep no reference to encoded, whose buffer is used again.
type Codec func(encoded []byte, into any) error

// Name implements encoding.CodecV2.
func (Codec) Name() string { return "proto" }

// Marshal implements encoding.CodecV2.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	message := v.(proto.Message)
	size, options := proto.Size(message), proto.MarshalOptions{UseCachedSize: true}
	if mem.IsBelowBufferPoolingThreshold(size) {
		encoded, err := options.Marshal(message)
		return mem.BufferSlice{mem.SliceBuffer(encoded)}, err
	}
	buffer := Buffers.Get(size)
	_, err := options.MarshalAppend((*buffer)[:0], message)
	return mem.BufferSlice{mem.NewBuffer(buffer, Buffers)}, err
}

// Unmarshal implements encoding.CodecV2.
func (read Codec) Unmarshal(data mem.BufferSlice, v any) error {
	buffer := data.MaterializeToBuffer(Buffers)
	defer buffer.Free()
	return read(buffer.ReadOnlyData(), v)
}
