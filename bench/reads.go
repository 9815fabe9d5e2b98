package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// largeReads has its task's result in three chunks, so that each fits an envelope.
func (b *bench) largeReads(ctx context.Context) error {
	return b.read(ctx, "reads", b.reads.jobs, provenance.File, randomFile(0, b.reads.size), b.reads.size/3)
}

// chunkedReads has its task's result as a language model streams it.
func (b *bench) chunkedReads(ctx context.Context) error {
	const tokenSize = 4
	text := fmt.Appendf(nil, "%x", randomFile(0, b.chunks.size*tokenSize/2))
	return b.read(ctx, "chunks", b.chunks.jobs, provenance.Text, text, tokenSize)
}

// read stores one task with a result, which its owner then gets many times at once.
func (b *bench) read(ctx context.Context, key string, readers int, kind provenance.PartKind, result []byte, chunkSize int) error {
	r, err := b.newBurstRun(ctx)
	if err != nil {
		return err
	}
	b.report.note(key+"_load", fmt.Sprintf("%d calls of GetTask for one task, whose result is %d chunks of %d bytes", readers, len(result)/chunkSize, chunkSize))
	id, err := r.storeTask(ctx, kind, slices.Collect(slices.Chunk(result, chunkSize)))
	if err != nil {
		return fmt.Errorf("storing the task: %w", err)
	}
	jobs := make([]call, readers)
	for i := range jobs {
		c, err := b.caller(ctx, r.hub, firstLargeCaller, r.hub.jsonRPC(agentName(largeAgent)), &r.largeRetries)
		if err != nil {
			return err
		}
		jobs[i] = func(ctx context.Context) error {
			task, err := c.GetTask(ctx, &a2a.GetTaskRequest{ID: a2a.TaskID(id)})
			if err != nil {
				return err
			}
			return checkResult(task, result)
		}
	}
	return r.measure(ctx, key, jobs)
}

// storeTask returns the ID of a completed task with an event for each chunk. Its agent posts
// them all before it waits, since a sync for each would take minutes.
func (r *burstRun) storeTask(ctx context.Context, kind provenance.PartKind, chunks [][]byte) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, burstTimeout)
	defer cancel()
	owner, err := r.client(r.hub, firstLargeCaller)
	if err != nil {
		return "", err
	}
	agent, err := r.client(r.hub, largeAgent)
	if err != nil {
		return "", err
	}
	task, err := owner.OpenTask(ctx, agent.ID(), "", provenance.TextPart("Go on at length."))
	if err != nil {
		return "", err
	}
	posted := make([]*client.Pending, len(chunks))
	for i, chunk := range chunks {
		act, last := uai.ActAssert, i == len(chunks)-1
		if last {
			act = uai.ActReport
		}
		parts := provenance.Artifact{ID: "result", Append: i > 0, Last: last}.Of(provenance.Part{Kind: kind, Data: chunk})
		message, err := agent.Encode(capability.StandFor(agent.NewMessage(owner.ID(), act), "", parts))
		if err != nil {
			return "", err
		}
		id := fmt.Sprintf("%06d", i) // shorter than the client's own, which would count against limits.task_size
		posted[i] = agent.Post(ctx, provenance.Envelope{ID: id, Message: message, Parts: parts, Task: &provenance.TaskRef{ID: task.ID}})
	}
	for i, p := range posted {
		if _, err := p.Wait(); err != nil {
			return "", fmt.Errorf("chunk %d: %w", i+1, err)
		}
	}
	return task.ID, nil
}
