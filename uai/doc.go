// Package uai reads, validates and writes UAI-1, the machine language in which
// agents speak: positional JSON arrays of numeric IDs, resolved through a
// registry.
//
// Build a [Message] and [Message.Encode] it. Read one with [Parse], or with
// [Registry.Validate] to hold it against an ontology too. Every refusal is an
// [*Error], which has a canonical form as a message of its own.
package uai
