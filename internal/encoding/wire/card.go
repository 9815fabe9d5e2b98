package wire

import (
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/capability"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// ConvertIDs converts between IDs and the numbers that protobuf has for them.
func ConvertIDs[To, From ~uint64](ids []From) (converted []To) {
	for _, id := range ids {
		converted = append(converted, To(id))
	}
	return converted
}

// FromCard returns the protobuf form of c, which shares its memory.
func FromCard(c *capability.Card) *pb.Card {
	out := &pb.Card{
		Description: c.Description, Version: c.Version, Organization: c.Organization, OrganizationUrl: c.OrganizationURL,
		DocumentationUrl: c.DocumentationURL, IconUrl: c.IconURL, InputModes: c.InputModes, OutputModes: c.OutputModes,
		AdvisoryModes: c.AdvisoryModes,
	}
	for _, e := range c.Extensions {
		out.Extensions = append(out.Extensions, &pb.Extension{Uri: e.URI, Description: e.Description, Required: e.Required, Params: e.Params})
	}
	for _, s := range c.Skills {
		out.Skills = append(out.Skills, &pb.Skill{
			Id: s.ID, Name: s.Name, Description: s.Description, Tags: s.Tags, Examples: s.Examples,
			InputModes: s.InputModes, OutputModes: s.OutputModes, Relations: ConvertIDs[uint64](s.Relations), Requires: s.Requires,
			Required: ConvertIDs[uint64](s.Required), Gives: ConvertIDs[uint64](s.Gives),
		})
	}
	return out
}

// ToCard undoes [FromCard].
func ToCard(c *pb.Card) capability.Card {
	out := capability.Card{
		Description: c.GetDescription(), Version: c.GetVersion(), Organization: c.GetOrganization(), OrganizationURL: c.GetOrganizationUrl(),
		DocumentationURL: c.GetDocumentationUrl(), IconURL: c.GetIconUrl(), InputModes: c.GetInputModes(), OutputModes: c.GetOutputModes(),
		AdvisoryModes: c.GetAdvisoryModes(),
	}
	for _, e := range c.GetExtensions() {
		out.Extensions = append(out.Extensions, capability.Extension{
			URI: e.GetUri(), Description: e.GetDescription(), Required: e.GetRequired(), Params: e.GetParams(),
		})
	}
	for _, s := range c.GetSkills() {
		out.Skills = append(out.Skills, capability.Skill{
			ID: s.GetId(), Name: s.GetName(), Description: s.GetDescription(), Tags: s.GetTags(), Examples: s.GetExamples(),
			InputModes: s.GetInputModes(), OutputModes: s.GetOutputModes(), Relations: ConvertIDs[uai.ID](s.GetRelations()), Requires: s.GetRequires(),
			Required: ConvertIDs[uai.ID](s.GetRequired()), Gives: ConvertIDs[uai.ID](s.GetGives()),
		})
	}
	return out
}

// MarshalCard returns a card as it is stored.
func MarshalCard(c *capability.Card) []byte {
	stored, _ := proto.Marshal(FromCard(c)) // cards come from protobuf, so their strings are UTF-8
	return stored
}

// UnmarshalCard undoes [MarshalCard].
func UnmarshalCard(stored []byte) (*capability.Card, error) {
	var card pb.Card
	err := proto.Unmarshal(stored, &card)
	return new(ToCard(&card)), err
}

// ListingSize returns how many bytes a listing takes in a frame.
func ListingSize(l capability.Listing) int { return proto.Size(FromListings(l)[0]) }

// FromListings returns the protobuf form of each listing.
func FromListings(listings ...capability.Listing) (out []*pb.Listing) {
	for _, l := range listings {
		out = append(out, &pb.Listing{
			Name: l.Name, Id: uint64(l.ID), Online: l.Online, Requires: l.Requires, Card: FromCard(&l.Card), CardUrl: l.CardURL, Unusable: l.Unusable,
		})
	}
	return out
}

// ToListings undoes [FromListings].
func ToListings(listings ...*pb.Listing) (out []capability.Listing) {
	for _, l := range listings {
		out = append(out, capability.Listing{
			Name: l.GetName(), ID: uai.ID(l.GetId()), Online: l.GetOnline(), Requires: l.GetRequires(), Card: ToCard(l.GetCard()), CardURL: l.GetCardUrl(),
			Unusable: l.GetUnusable(),
		})
	}
	return out
}

// Changes are one frame of a watch of the directory.
type Changes struct {
	Agents  []capability.Listing // the agents that are new or have changed
	Gone    []string             // the names of the agents that no longer meet the query
	Current bool                 // with this frame the watcher is up to date
}

// FromChanges returns the protobuf form of c.
func FromChanges(c Changes) *pb.WatchResponse {
	return &pb.WatchResponse{Agents: FromListings(c.Agents...), Gone: c.Gone, Current: c.Current}
}

// FromQuery returns the protobuf form of q.
func FromQuery(q *capability.Query) *pb.Query {
	return &pb.Query{
		Name: q.Name, Skill: q.Skill, Tag: q.Tag, MediaType: q.MediaType, Act: (*uint64)(q.Act), Relation: (*uint64)(q.Relation), Online: q.Online,
	}
}

// ToQuery undoes [FromQuery].
func ToQuery(q *pb.Query) capability.Query {
	if q == nil {
		return capability.Query{}
	}
	return capability.Query{
		Name: q.GetName(), Skill: q.GetSkill(), Tag: q.GetTag(), MediaType: q.GetMediaType(),
		Act: (*uai.ID)(q.Act), Relation: (*uai.ID)(q.Relation), Online: q.Online,
	}
}
