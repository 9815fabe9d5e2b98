package client

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
)

// refuseFor has a service refuse the token in use at each interval, and returns how many have been issued by then.
func refuseFor(t *testing.T, total, interval time.Duration, acceptsFirst bool) (issued int) {
	synctest.Test(t, func(t *testing.T) {
		c := NewServiceTokens("remote", TokenSettings{}, nil)
		c.tokens.fetch = func(context.Context) (*oauth2.Token, error) {
			issued++
			return &oauth2.Token{AccessToken: strconv.Itoa(issued), Expiry: time.Now().Add(time.Hour)}, nil
		}
		for range total / interval {
			token, err := c.Token(t.Context(), "")
			require.NoError(t, err)
			if acceptsFirst {
				c.Accepted(token)
			}
			_, err = c.Token(t.Context(), token)
			require.NoError(t, err)
			time.Sleep(interval)
		}
	})
	return issued
}

func TestAServiceThatRefusesEveryTokenDoesNotFloodTheIssuer(t *testing.T) {
	t.Parallel()
	// The first, and then others after 0, 1, 3, 7, 15, 31, 63, 123, 183 and 243 seconds.
	assert.Equal(t, 11, refuseFor(t, 5*time.Minute, 100*time.Millisecond, false))
}

func TestATokenThatHasWorkedIsReplacedAtOnceButNotWithoutLimit(t *testing.T) {
	t.Parallel()
	assert.Equal(t, 1+replaceBurst, refuseFor(t, time.Second, 10*time.Millisecond, true))
	assert.Equal(t, 1+60, refuseFor(t, 10*time.Minute, 10*time.Second, true))
}
