package dev

import (
	"bytes"
	"net/http"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aerror"
)

// maxRefusalSize is how much of a response is kept to see whether it is a refusal.
const maxRefusalSize = 256 << 10

// logRefusals writes a line for each request that is answered with an error. It reads the responses, since that
// finds the refusals of the sidecar and of every layer of the gateway alike, in the words that the caller gets.
func logRefusals(next http.Handler, log *journal) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response := &recorder{ResponseWriter: w, cut: r.Context().Done()}
		next.ServeHTTP(response, r)
		refusal := a2aerror.Read(bytes.TrimPrefix(response.head, []byte(a2aerror.EventLine)))
		if refusal.Code == 0 {
			return
		}
		call := brief(r.Method, maxSaidSize) + " " + brief(r.URL.EscapedPath(), maxSaidSize)
		if !response.unread {
			log.printf("refused %s: %s", call, refusal.Text)
		} else if !chans.Closed(log.stopping) { // the error only says that the call was cut
			log.printf("the caller has hung up on %s", call)
		}
	})
}

// A recorder keeps the start of a response.
type recorder struct {
	http.ResponseWriter
	cut    <-chan struct{} // closed once the caller is gone
	head   []byte
	unread bool // the caller was gone before the response began
}

func (r *recorder) Write(data []byte) (int, error) {
	r.unread = r.unread || len(r.head) == 0 && chans.Closed(r.cut)
	r.head = append(r.head, data[:min(len(data), maxRefusalSize-len(r.head))]...)
	return r.ResponseWriter.Write(data)
}

// Unwrap lets an [http.ResponseController] flush the events of a stream.
func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
