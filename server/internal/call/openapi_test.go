package call

import (
	"encoding/json/v2"
	"fmt"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/openapi"
)

func TestTheOpenAPIDocumentHasEachCodeAndItsStatus(t *testing.T) {
	var document struct {
		Components struct {
			Schemas map[string]struct {
				Values      []engine.Code `json:"x-extensible-enum"`
				Description string        `json:"description"`
			} `json:"schemas"`
		} `json:"components"`
	}
	testutil.NoError(t, json.Unmarshal(testutil.Must(openapi.JSON()), &document))
	documented, failures := document.Components.Schemas["ErrorCode"], []engine.Code{}
	for code, status := range statuses {
		if code != codeOK {
			failures = append(failures, code)
			testutil.Contains(t, documented.Description, fmt.Sprintf("| `%s` | %d", code, status.http))
		}
	}
	slices.Sort(failures)
	slices.Sort(documented.Values)
	testutil.Equal(t, documented.Values, failures)
}
