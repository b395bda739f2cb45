package store

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestVocabularyIsFetchedOnlyWithoutATokenizer(t *testing.T) {
	for _, tokenizer := range []string{tokenizerFile, vocabularyFile} {
		t.Run(tokenizer, func(t *testing.T) {
			h, model := newTestHub(t), newModel(1, 100)
			if tokenizer == vocabularyFile {
				delete(h.files, tokenizerFile)
				delete(model, tokenizerFile)
			}
			h.files[vocabularyFile], model[vocabularyFile] = []byte("[UNK]\n"), []byte("[UNK]\n")
			dir := mustFetch(t, "org/name", Options{}).Dir
			h.wantFiles(t, dir, configFile, "generation_config.json", tokenizer, "chat_template.jinja", weightsFile)
			testutil.Equal(t, isComplete(dir, false), true)

			newFakeS3(t).sync(model)
			wantNames(t, testutil.Must(Resolve(t.Context(), testAddress, Options{})).Dir, configFile, weightsFile, tokenizer)
		})
	}
}

func TestVocabularyIsPartOfAModelOnlyWithoutATokenizer(t *testing.T) {
	for _, alone := range []bool{false, true} {
		dir, model := t.TempDir(), newModel(1, 100)
		if alone {
			delete(model, tokenizerFile)
		}
		testutil.NoError(t, model.write(dir))
		before := identityOf(t, Model{Dir: dir})
		testutil.WriteFile(t, filepath.Join(dir, vocabularyFile), "[UNK]\n")
		testutil.Equal(t, identityOf(t, Model{Dir: dir}) != before, alone, "the identity changes")
		testutil.Equal(t, slices.Contains(testutil.Must(ModelFiles(dir)), vocabularyFile), alone, "it is shipped")
		testutil.Equal(t, IsCompanion(dir, vocabularyFile), alone, "it is copied")
	}
}
