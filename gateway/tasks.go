package gateway

import (
	"context"

	"github.com/uaigateway/uai-gateway/internal/observe/taskfeed"
)

// A TaskMessage is a message that has been stored in a task, with the names of the task's parties.
type TaskMessage = taskfeed.Message

// WatchTasks has visit called with each message that is stored in a task while the server runs, in the order of
// its task and from one goroutine. Call it before [Server.Run], which waits for visit. It is meant for
// development: it reads every message once more, and keeps a number in memory for each task.
func (s *Server) WatchTasks(visit func(TaskMessage)) {
	feed := taskfeed.New(s.core)
	s.taskWatchers = append(s.taskWatchers, func(ctx context.Context) { feed.Run(ctx, visit) })
}
