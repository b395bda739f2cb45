package spelling

import "testing"

func TestOnlyANearNameIsOffered(t *testing.T) {
	names := []string{"model", "gpus", "env_from", "top_k", "top_p", "temperature", "image_pull_secrets"}
	for word, want := range map[string]string{
		"mdoel": "model", "gpu": "gpus", "Top-P": "top_p", "temprature": "temperature", "imagePullSecret": "image_pull_secrets",
		"env": "", "labels": "", "volumes": "", "": "",
	} {
		if got := Nearest(word, names); got != want {
			t.Errorf("%q gives %q, want %q", word, got, want)
		}
	}
}
