package bench

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestAVetoFailsOnlyACheckWhoseRepliesAreAllVetoed(t *testing.T) {
	o := serve(t, kserveModels, func(call int, w http.ResponseWriter, r *http.Request) {
		if call == 4 {
			answer(call, w, r)
		} else {
			fmt.Fprint(w, `{"predictions": [{"text": "No.", "finish_reason": "content_filter"}]}`)
		}
	})
	check := CheckOptions{URL: o.URL, Requests: 5, OutputTokens: 16}
	_, err := Check(t.Context(), check)
	testutil.NoError(t, err)
	_, err = Check(t.Context(), check)
	testutil.ErrorContains(t, err, "every reply", "vetoed")
	testutil.Equal(t, mustProfile(t, o).Levels[0].Errors, 0)
}
