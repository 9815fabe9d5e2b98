package client

import (
	"context"
	"errors"
	"io"

	"golang.org/x/oauth2"
	"google.golang.org/grpc/metadata"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// Backup returns the file that "gateway restore" takes, which holds secrets. It is whole
// only if reading ends with io.EOF: one that breaks off is not taken up again. The caller
// must keep reading it, and close it. It needs the scope uai:admin.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	file := &backupFile{cancel: cancel}
	err := c.retry(ctx, func(context.Context) error { // its context would end with the attempt
		l := c.useLink()
		err := c.authorized(ctx, l, func(bearer metadata.MD, _ *oauth2.Token) (err error) {
			if file.stream, err = l.Backup(metadata.NewOutgoingContext(ctx, bearer), &pb.BackupRequest{}); err == nil {
				err = file.receive()
			}
			return err
		})
		if err != nil {
			l.release()
		} else {
			context.AfterFunc(ctx, l.release)
		}
		return err
	})
	if err != nil {
		cancel()
		return nil, err
	}
	return file, nil
}

type backupFile struct {
	stream pb.Admin_BackupClient
	cancel context.CancelFunc
	unread []byte
	err    error
}

func (f *backupFile) receive() error {
	response, err := f.stream.Recv()
	f.unread = response.GetData()
	return err
}

func (f *backupFile) Read(into []byte) (int, error) {
	for len(f.unread) == 0 && f.err == nil {
		if f.err = f.receive(); f.err != nil && !errors.Is(f.err, io.EOF) {
			f.err = canonical(f.err)
		}
	}
	n := copy(into, f.unread)
	f.unread = f.unread[n:]
	return n, f.err
}

func (f *backupFile) Close() error {
	f.cancel()
	return nil
}
