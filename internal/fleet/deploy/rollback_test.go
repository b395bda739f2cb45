package deploy

import (
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestRollbackSaysWhichSettingsNeedTheirImage(t *testing.T) {
	settings, service, err := render(t, shippable)
	testutil.NoError(t, err)
	stored := release{"v1", &settings, &service}
	for text, want := range map[string]string{
		`{"generation_params": {"stopping_words": ["\\n"]}}`: "",
		`{"formatter": {"bot_template": "{bot_name}:"}}`:     "formatter.bot_template has no {message}",
		`{"formatter": {"response_template": "{{char}}:"}}`:  "write {bot_name}",
	} {
		settings.Object["data"].(fields)[settingsKey] = text
		got := stored.imageWarning()
		if (got == "") != (want == "") || !strings.Contains(got, want) || want != "" && !strings.Contains(got, "only if penstock:1 is") {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}

func TestRollbackNamesTheVetoesThatItDrops(t *testing.T) {
	with := func(keys string) *object {
		settings, _, err := render(t, shippable+"rewards: [{url: 'http://tone', min: 0}, {url: 'http://safety', "+keys+"}]")
		testutil.NoError(t, err)
		return &settings
	}
	vetoing, ranking := with("min: 0.5"), with("weight: 1")
	testutil.Contains(t, release{version: "v1", settings: ranking}.vetoWarning(vetoing), "v1 has no veto by safety,")
	for _, live := range []*object{vetoing, ranking, nil} {
		testutil.Equal(t, release{settings: vetoing}.vetoWarning(live), "")
	}
}
