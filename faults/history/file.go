package history

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
)

// Ext ends the name of each file of a history.
const Ext = ".jsonl"

// A Writer appends to one file, with no buffer that a kill could take along. It is
// safe for concurrent use.
type Writer struct{ file *os.File }

// Create makes a file that does not exist yet.
func Create(name string) (*Writer, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	return &Writer{file}, err
}

// Write returns once the events would outlast the process.
func (w *Writer) Write(events ...Event) error {
	var lines bytes.Buffer
	now := time.Now().UnixMicro()
	for _, e := range events {
		e.Time = now
		if err := json.MarshalWrite(&lines, &e); err != nil {
			return err
		}
		lines.WriteByte('\n')
	}
	_, err := w.file.Write(lines.Bytes())
	return err
}

// Close closes the file.
func (w *Writer) Close() error { return w.file.Close() }

// ReadFile returns the events from an offset on, and the offset after them. It leaves
// out a last line without its end, whose writer is at work or was killed.
func ReadFile(name string, offset int64) (events []Event, next int64, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, offset, err
	}
	text, err := io.ReadAll(io.NewSectionReader(file, offset, math.MaxInt64))
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, offset, err
	}
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var e Event
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, offset, fmt.Errorf("%s, at byte %d: %w", name, offset, err)
		}
		events, offset = append(events, e), offset+int64(len(line))
	}
	return events, offset, nil
}

// A Reader follows the files in a folder.
type Reader struct {
	dir     string
	offsets map[string]int64
}

// NewReader returns one that has read nothing.
func NewReader(dir string) *Reader { return &Reader{dir, map[string]int64{}} }

// Next returns the events that are new since its last call. Those of one agent keep their
// order if its files' names ascend, and each is made after the one before is finished.
func (r *Reader) Next() (events []Event, err error) {
	files, err := os.ReadDir(r.dir)
	for _, file := range files {
		if name := file.Name(); err == nil && filepath.Ext(name) == Ext {
			var more []Event
			more, r.offsets[name], err = ReadFile(filepath.Join(r.dir, name), r.offsets[name])
			events = append(events, more...)
		}
	}
	return events, err
}
