package gateway

import (
	"context"
	"fmt"
	"net"
)

// Listeners are a gateway's open sockets.
type Listeners struct{ GRPC, HTTPS, Admin net.Listener }

type namedAddress struct{ key, address string }

func (a Addresses) named() [3]namedAddress {
	return [...]namedAddress{{"grpc", a.GRPC}, {"https", a.HTTPS}, {"admin", a.Admin}}
}

// Listen opens all three sockets, or none.
func Listen(ctx context.Context, a Addresses) (l Listeners, err error) {
	for i, socket := range []*net.Listener{&l.GRPC, &l.HTTPS, &l.Admin} {
		named := a.named()[i]
		if *socket, err = new(net.ListenConfig).Listen(ctx, "tcp", named.address); err != nil {
			l.Close()
			return Listeners{}, fmt.Errorf("listen.%s: %w", named.key, err)
		}
	}
	return l, nil
}

// Addresses returns where the sockets listen, with the ports that they got.
func (l Listeners) Addresses() Addresses {
	return Addresses{l.GRPC.Addr().String(), l.HTTPS.Addr().String(), l.Admin.Addr().String()}
}

// Close closes those that are open.
func (l Listeners) Close() {
	for _, socket := range []net.Listener{l.GRPC, l.HTTPS, l.Admin} {
		if socket != nil {
			_ = socket.Close() // it fails only if it is closed already
		}
	}
}
