package grpcmem

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // which requests may be compressed with
	"google.golang.org/grpc/status"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	// Copies is how many times its size a request is reserved with. That many copies live at
	// once: the copy that is read or decoded, the copy that is passed on, and the store's.
	Copies = 3

	// pieceSize is how much of a request is asked for at a time. Each piece costs a round trip, and shows progress.
	pieceSize = 2 << 20

	prefixSize = 5 // 1 if the message is compressed, and its length
)

// A Request tells [Call.Receive] how to read one request.
type Request struct {
	// Held has the request's memory afterwards. It must hold nothing before.
	Held *memory.Reservation

	MaxSize int

	// Only says that the request is the only one of its call. If there is no memory for long, such a
	// request is refused as busy, whereas a request in a stream waits.
	Only bool

	// Decode is given the request's bytes. It must keep no reference to them, since their buffer is used again.
	Decode func(encoded []byte) error
}

// Receive takes the place of RecvMsg. It returns io.EOF at the end of a stream of requests, and otherwise
// a status or the error of Decode. After an error nothing is held, and the handler must end the call.
func (c *Call) Receive(ctx context.Context, r Request) (err error) {
	defer func() {
		if err != nil {
			r.Held.Release()
		}
	}()
	var prefix [prefixSize]byte
	err = c.stream.ReadMessageHeader(prefix[:])
	if errors.Is(err, io.EOF) && r.Only {
		return status.Error(codes.Internal, "Send one request: the call has none.")
	} else if err != nil {
		return readFailure(err)
	}
	compressed, size := prefix[0] != 0, int(binary.BigEndian.Uint32(prefix[1:]))
	if size > r.MaxSize {
		return tooLarge(r.MaxSize)
	}
	switch {
	case !compressed:
		err = c.reserve(ctx, r, size)
	case size > memory.Tiny: // the size of a compressed request shows only once it is read
		err = c.reserve(ctx, r, r.MaxSize)
	}
	if err != nil {
		return err
	}
	buffer := wire.Buffers.Get(size)
	defer wire.Buffers.Put(buffer)
	encoded := *buffer
	err = c.read(r, encoded)
	if err == nil && compressed {
		encoded, err = c.decompress(ctx, r, encoded)
	}
	if err != nil {
		return err
	}
	return r.Decode(encoded)
}

func tooLarge(most int) error {
	return status.Errorf(codes.ResourceExhausted, "Keep the request within %d bytes.", most)
}

// readFailure returns the status for an error of the transport, and leaves io.EOF as it is.
func readFailure(err error) error {
	if _, isStatus := status.FromError(err); isStatus || errors.Is(err, io.EOF) {
		return err
	}
	return status.Error(codes.Unavailable, "Send the whole request: it broke off.")
}

func (c *Call) reserve(ctx context.Context, r Request, size int) error {
	if r.Only {
		return waitFailure(ctx, r.Held.Admit(ctx, Copies*size, c.stall))
	}
	return waitFailure(ctx, r.Held.Wait(ctx, Copies*size))
}

// ReserveToDecode adds size bytes for a request's decoded form to held. [Request.Decode] calls it once
// it knows that size, with only as in [Request.Only].
func (c *Call) ReserveToDecode(ctx context.Context, held *memory.Reservation, only bool, size int) error {
	if only {
		return waitFailure(ctx, held.AdmitToDecode(ctx, size, c.stall))
	}
	return waitFailure(ctx, held.WaitToDecode(ctx, size))
}

// waitFailure returns the status for the error of a wait for memory, or nil for nil.
func waitFailure(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, memory.ErrBusy):
		return wire.Status(memory.Refusal())
	case err != nil:
		return status.FromContextError(ctx.Err()).Err()
	}
	return nil
}

// read fills a buffer with a request. If that stalls while anybody waits for its memory, it ends the call.
func (c *Call) read(r Request, into []byte) error {
	watch := func() (stop func()) { return r.Held.Watch(c.stall, memory.AnyAccount, c.endAsStalled) }
	stop := watch()
	defer func() { stop() }()
	for len(into) > 0 {
		piece, err := c.stream.Read(min(len(into), pieceSize))
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return readFailure(err)
		}
		size := piece.CopyTo(into)
		piece.Free()
		into = into[size:]
		if len(into) > 0 && r.Held.Progress(size) {
			stop()
			stop = watch()
		}
	}
	if !r.Only {
		return nil
	}
	var prefix [prefixSize]byte
	switch err := c.stream.ReadMessageHeader(prefix[:]); {
	case err == nil:
		return status.Error(codes.Internal, "Send one request: the call has a second.")
	case !errors.Is(err, io.EOF):
		return readFailure(err)
	}
	return nil
}

// endAsStalled writes the call's status, which is the one thing that interrupts a read.
func (c *Call) endAsStalled() {
	refusal := uai.Errorf(uai.Busy, "Send the request again, faster: it stalled for %s while others waited for its memory.", c.stall)
	_ = c.stream.WriteStatus(status.Convert(wire.Status(refusal))) // the call may have ended
}

// decompress reads the message twice: first for its size, and then into memory that is reserved.
func (c *Call) decompress(ctx context.Context, r Request, compressed []byte) ([]byte, error) {
	damaged := status.Error(codes.Internal, "Compress the request as its grpc-encoding says, or not at all.")
	compressor := encoding.GetCompressor(c.stream.RecvCompress())
	if compressor == nil {
		return nil, damaged
	}
	copyTo := func(out io.Writer) (int64, error) {
		in, err := compressor.Decompress(bytes.NewReader(compressed))
		if err != nil {
			return 0, err
		}
		return io.Copy(out, io.LimitReader(in, int64(r.MaxSize)+1))
	}
	size, err := copyTo(io.Discard)
	if err != nil {
		return nil, damaged
	} else if size > int64(r.MaxSize) {
		return nil, tooLarge(r.MaxSize)
	}
	r.Held.Shrink(Copies * int(size))
	if err := c.reserve(ctx, r, int(size)); err != nil {
		return nil, err
	}
	plain := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err = copyTo(plain)
	return plain.Bytes(), err
}
