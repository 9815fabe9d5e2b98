package messagetest

import "github.com/uaigateway/uai-gateway/uai"

// TypedOntology has a typed relation of each kind. It defines no ID that [Ontology] has.
const TypedOntology = `name: typed
version: 1
concepts:
  - {id: 701, label: economy}
  - {id: 702, label: business}
  - {id: 703, label: cargo, description: Not for people}
types: [{id: 360, label: cents, base: integer}]
relations:
  - {id: 610, label: seats, object: integer, min: 1, max: 9, description: How many people travel}
  - {id: 611, label: price, object: decimal, min: 0}
  - {id: 612, label: class, object: id, one_of: [economy, business]}
  - {id: 613, label: note, object: text, max: 5}
  - {id: 614, label: refundable, object: boolean}
  - {id: 615, label: departs, object: timestamp}
  - {id: 616, label: ticket, object: bytes}
  - {id: 617, label: meals, object: list, items: text, one_of: [fish, vegan], max: 2}
  - {id: 618, label: extras, object: list, min: 1}
  - {id: 619, label: fare, object: cents}
  - {id: 620, label: booking, object: text}
  - {id: 621, label: contact, object: id}
  - {id: 622, label: bags, object: decimal, one_of: [0, 1.5]}
`

// Some of the IDs of [TypedOntology].
const (
	Seats   uai.ID = 610
	Price   uai.ID = 611
	Class   uai.ID = 612
	Booking uai.ID = 620

	Economy uai.ID = 701
)
