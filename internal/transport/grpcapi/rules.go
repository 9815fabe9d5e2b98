package grpcapi

import (
	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionalphapb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/uaigateway/uai-gateway/auth"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// A rule says what a call needs on top of a registered certificate.
type rule struct {
	token   bool
	scope   string
	follows bool // it is a stream of updates, which ends with its token or when its reader stalls

	resumes  bool // it follows, and at the token's end its handler tells the client where to resume
	outlasts bool // it goes on after its token, for as long as its certificate counts and its scope is granted
}

// rules has a row for every call. A call without a row is refused to everybody.
var rules = map[string]rule{
	// The scopes of these calls depend on what is asked, so the core checks them.
	pb.Gateway_Connect_FullMethodName:   {token: true},
	pb.Gateway_Send_FullMethodName:      {token: true},
	pb.Gateway_Negotiate_FullMethodName: {token: true},
	pb.Gateway_Inspect_FullMethodName:   {token: true},
	pb.Gateway_Register_FullMethodName:  {token: true},
	pb.Gateway_Discover_FullMethodName:  {token: true},
	pb.Gateway_Watch_FullMethodName:     {token: true, follows: true},
	pb.Gateway_ReadTask_FullMethodName:  {token: true, follows: true},
	pb.Gateway_NoteTask_FullMethodName:  {token: true},

	// These reveal no agent that the caller may not send to.
	pb.Gateway_Compose_FullMethodName:     {token: true},
	pb.Gateway_Explain_FullMethodName:     {token: true},
	pb.Gateway_GetOntology_FullMethodName: {token: true},

	pb.Gateway_ListAuthTasks_FullMethodName:  {token: true, scope: auth.ScopeReceive},
	pb.Gateway_ReportUpstream_FullMethodName: {token: true, scope: auth.ScopeReceive, outlasts: true},

	// Each of these needs the scope for sending to its tenant.
	a2apb.A2AService_SendMessage_FullMethodName:                      {token: true},
	a2apb.A2AService_SendStreamingMessage_FullMethodName:             {token: true, follows: true, resumes: true},
	a2apb.A2AService_GetTask_FullMethodName:                          {token: true},
	a2apb.A2AService_ListTasks_FullMethodName:                        {token: true},
	a2apb.A2AService_CancelTask_FullMethodName:                       {token: true},
	a2apb.A2AService_SubscribeToTask_FullMethodName:                  {token: true, follows: true, resumes: true},
	a2apb.A2AService_CreateTaskPushNotificationConfig_FullMethodName: {token: true},
	a2apb.A2AService_GetTaskPushNotificationConfig_FullMethodName:    {token: true},
	a2apb.A2AService_ListTaskPushNotificationConfigs_FullMethodName:  {token: true},
	a2apb.A2AService_DeleteTaskPushNotificationConfig_FullMethodName: {token: true},
	a2apb.A2AService_GetExtendedAgentCard_FullMethodName:             {token: true},

	pb.Admin_ListDeadLetters_FullMethodName:   {token: true, scope: auth.ScopeAdmin},
	pb.Admin_ReplayDeadLetters_FullMethodName: {token: true, scope: auth.ScopeAdmin},
	pb.Admin_DropDeadLetters_FullMethodName:   {token: true, scope: auth.ScopeAdmin},
	pb.Admin_FindTasks_FullMethodName:         {token: true, scope: auth.ScopeAdmin},
	pb.Admin_ShowTask_FullMethodName:          {token: true, scope: auth.ScopeAdmin},
	pb.Admin_CancelTasks_FullMethodName:       {token: true, scope: auth.ScopeAdmin},
	pb.Admin_DropTasks_FullMethodName:         {token: true, scope: auth.ScopeAdmin},
	pb.Admin_Backup_FullMethodName:            {token: true, scope: auth.ScopeAdmin, follows: true, outlasts: true},
	pb.Admin_ListSuspended_FullMethodName:     {token: true, scope: auth.ScopeAdmin},
	pb.Admin_PurgeAgent_FullMethodName:        {token: true, scope: auth.ScopeAdmin},
	pb.Admin_CreateConsoleLink_FullMethodName: {token: true, scope: auth.ScopeAdmin},
	pb.Admin_Revoke_FullMethodName:            {token: true, scope: auth.ScopeAdmin},
	pb.Admin_ListRevocations_FullMethodName:   {token: true, scope: auth.ScopeAdmin},

	// It needs the certificate of a peer, which the guard lets make no other call.
	pb.Peer_Link_FullMethodName: {},

	healthpb.Health_Check_FullMethodName:                                   {},
	healthpb.Health_List_FullMethodName:                                    {},
	healthpb.Health_Watch_FullMethodName:                                   {},
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:      {},
	reflectionalphapb.ServerReflection_ServerReflectionInfo_FullMethodName: {},
}
