package certs

// RevokedAdvice begins a gateway's refusal of a revoked certificate. Clients know that refusal by it,
// since a token endpoint's error carries nothing but a sentence, so it must not change.
const RevokedAdvice = "Have the operator renew this certificate with a new key: it is revoked."
