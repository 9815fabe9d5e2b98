package uai_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/uaigateway/uai-gateway/uai"
)

// BenchmarkValidate sets validation beside what merely decoding the JSON costs.
func BenchmarkValidate(b *testing.B) {
	registry := testRegistry(b)
	for _, claims := range []int{2, 200, 2000} {
		pair := `[#1300,#510,#1300,#7100,#1,0.98],[#1300,#511,[#301,5],#7100,#1,0.99]`
		data := message{claims: "[" + strings.Repeat(pair+",", claims/2-1) + pair + "]", signature: `[#1,123456]`}.bytes()
		b.Run(fmt.Sprintf("claims=%d/validate", claims), func(b *testing.B) {
			for b.Loop() {
				if _, fault := registry.Validate(data, uai.DefaultLimits()); fault != nil {
					b.Fatal(fault)
				}
			}
		})
		b.Run(fmt.Sprintf("claims=%d/encoding_json", claims), func(b *testing.B) {
			for b.Loop() {
				var decoded any
				if err := json.Unmarshal(data, &decoded); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
