package a2a

import (
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
)

// legacyOperations returns those of version 0.3, by their names.
func (s *Server) legacyOperations() map[string]operation {
	send := readSend(readLegacy(withoutError(a2av0.ToV1SendMessageRequest)))
	asWebhook := asLegacyJSON(a2av0.FromV1PushConfig)
	return map[string]operation{
		"message/send":      single(send, s.SendMessage, asEvent),
		"message/stream":    streaming(send, s.SendStreamingMessage),
		"tasks/resubscribe": streaming(readLegacy(a2av0.ToV1SubscribeToTaskRequest), s.SubscribeToTask),
		"tasks/get":         single(readLegacy(a2av0.ToV1GetTaskRequest), s.GetTask, asTask),
		"tasks/cancel":      single(readCancel(readLegacy(a2av0.ToV1CancelTaskRequest)), s.CancelTask, asTask),

		"tasks/pushNotificationConfig/set":    single(readLegacy(a2av0.ToV1PushConfig), s.CreateTaskPushConfig, asWebhook),
		"tasks/pushNotificationConfig/get":    single(readLegacy(a2av0.ToV1GetTaskPushConfigRequest), s.GetTaskPushConfig, asWebhook),
		"tasks/pushNotificationConfig/list":   single(readLegacy(a2av0.ToV1ListTaskPushConfigRequest), s.ListTaskPushConfigs, asLegacyJSON(legacyWebhooks)),
		"tasks/pushNotificationConfig/delete": single(readLegacy(a2av0.ToV1DeleteTaskPushConfigRequest), s.deleteWebhook, func(struct{}) result { return jsonResult("null") }),

		"agent/getAuthenticatedExtendedCard": single(read, s.GetExtendedAgentCard, asJSON),
	}
}

func readLegacy[Params, Request any](convert func(*Params) *Request) reader[Request] {
	return func(encoded []byte) (*Request, *failure) {
		params, f := read[Params](encoded)
		if f != nil {
			return nil, f
		}
		return convert(params), nil
	}
}

// withoutError is for a conversion that has an error only in its signature.
func withoutError[From, To any](convert func(From) (To, error)) func(From) To {
	return func(from From) To {
		to, _ := convert(from)
		return to
	}
}

func legacyWebhooks(list *a2a.ListTaskPushConfigResponse) []any {
	shown := make([]any, len(list.Configs))
	for i, config := range list.Configs {
		shown[i] = a2av0.FromV1PushConfig(config)
	}
	return shown
}
