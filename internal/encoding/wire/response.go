package wire

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
)

// The numbers of the fields of a ConnectResponse that are read or written by hand.
const (
	responseReceipts   = 2
	responseDeliveries = 3
)

// A Response is a frame for an agent, with receipts and deliveries that are encoded already. Only [Size] and [Append] see those.
type Response struct {
	*pb.ConnectResponse

	fields []byte     // all that was added, but for the envelopes of deliveries
	stored []inserted // those envelopes, which are copied only once the frame is encoded
	size   int        // of those envelopes
}

// An inserted is bytes that belong at an offset in other bytes.
type inserted struct {
	at    int
	bytes []byte
}

// NewResponse returns an empty frame with room for so many receipts and deliveries.
func NewResponse(receipts, deliveries int) *Response {
	const usualReceipt, usualHead = 40, 16
	return &Response{
		ConnectResponse: new(pb.ConnectResponse),
		fields:          make([]byte, 0, receipts*usualReceipt+deliveries*usualHead), stored: make([]inserted, 0, deliveries),
	}
}

// Added returns the size of the receipts and deliveries.
func (r *Response) Added() int { return len(r.fields) + r.size }

// AddReceipt adds a receipt. It fails if a string in that is not UTF-8.
func (r *Response) AddReceipt(receipt *provenance.Receipt) error {
	const receiptID = 1
	if receipt.ID != "" && receipt.Refusal == nil && !receipt.Duplicate && receipt.Outcomes == nil && receipt.Task == nil && receipt.Answer == nil {
		r.fields = appendContent(appendHead(r.fields, responseReceipts, contentSize(len(receipt.ID))), receiptID, receipt.ID)
		return nil
	}
	encoded, err := proto.Marshal(FromReceipt(receipt))
	r.fields = append(appendHead(r.fields, responseReceipts, len(encoded)), encoded...)
	return err
}

// AddDelivery adds the delivery of a stored envelope, which must not change until the frame is encoded. The task
// may be nil. It fails if a string in that is not UTF-8.
func (r *Response) AddDelivery(tag uint64, stored []byte, refusals int, task *pb.Task) error {
	var room [32]byte
	head := appendNumber(appendNumber(room[:0], deliveryTag, tag), deliveryRefusals, uint64(refusals))
	if task != nil {
		encoded, err := proto.Marshal(task)
		if err != nil {
			return err
		}
		head = append(appendHead(head, deliveryTask, len(encoded)), encoded...)
	}
	head = appendHead(head, deliveryEnvelope, len(stored))
	r.fields = append(appendHead(r.fields, responseDeliveries, len(head)+len(stored)), head...)
	r.stored = append(r.stored, inserted{len(r.fields), stored})
	r.size += len(stored)
	return nil
}

// Size is [proto.Size] for any message, and for a [*Response].
func Size(message proto.Message) int {
	if r, ok := message.(*Response); ok {
		return proto.Size(r.ConnectResponse) + r.Added()
	}
	return proto.Size(message)
}

// Append appends the encoded form of a message that has not changed since [Size] was called for it.
func Append(b []byte, message proto.Message) ([]byte, error) {
	r, ok := message.(*Response)
	if !ok {
		return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(b, message)
	}
	b, err := Append(b, r.ConnectResponse)
	from := 0
	for _, envelope := range r.stored {
		b = append(append(b, r.fields[from:envelope.at]...), envelope.bytes...)
		from = envelope.at
	}
	return append(b, r.fields[from:]...), err
}
