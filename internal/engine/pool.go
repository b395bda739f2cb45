package engine

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/kernels"
)

const (
	// usefulPages bounds the default pool, since even a tiny model's pages need records.
	usefulPages = 1 << 18
	// rewardShare is the most that the reward models' pages take of the memory for pages. They hold an
	// input for a few steps, and a generator for as many as a reply has tokens.
	rewardShare = 0.25
)

// ErrRewardShare says that a reward model's pages can't hold [RewardOptions.MaxInputTokens].
var ErrRewardShare = errors.New("its share of the memory holds fewer tokens than its longest input")

// poolSize is the pool's pages and the context that follows from them.
type poolSize struct {
	pages, context int
	// limitsContext says that more pages would allow a longer context.
	limitsContext bool
}

// noRoomForPages is an error that the other models on the device may have caused.
type noRoomForPages struct{ error }

func (e noRoomForPages) Unwrap() error { return e.error }

// sizePool finds how many pages of a size a model takes of the device.
func (o Options) sizePool(config *model.Config, pageBytes int64, device kernels.Device) (poolSize, error) {
	if o.MaxContext > config.Context {
		return poolSize{}, fmt.Errorf("--max-context is %d, but the model's context is %d tokens: lower it or leave it out",
			o.MaxContext, config.Context)
	}
	wanted := min(cmp.Or(o.MaxContext, o.maxInput, config.Context), config.Context)
	if config.Encoder {
		return poolSize{context: wanted}, nil
	}
	contextPages := (wanted + o.PageSize - 1) / o.PageSize
	affordable := int(device.FreeMemory / pageBytes)
	useful := max(contextPages, min(contextPages*max(o.DecodeBatch, params.MaxChoices), usefulPages))
	pages := cmp.Or(o.KVPages, min(int(device.KVBudget/pageBytes), useful))
	var err error
	switch {
	case pages <= 0:
		err = fmt.Errorf("a KV cache page takes %d bytes, and the device has %d to spare: free some memory, or quantize the model",
			pageBytes, device.KVBudget)
	case pages > affordable:
		err = fmt.Errorf("--kv-pages is %d, but the device has %d bytes free, which is %d pages of %d bytes: lower it or leave it out",
			pages, device.FreeMemory, affordable, pageBytes)
	case o.MaxContext > 0 && pages < contextPages:
		err = fmt.Errorf("--max-context %d needs %d KV cache pages of %d tokens, and there are %d: lower it, or raise --kv-pages if memory allows",
			o.MaxContext, contextPages, o.PageSize, pages)
	case o.maxInput > 0 && pages < contextPages:
		err = fmt.Errorf("%w (%d of %d)", ErrRewardShare, pages*o.PageSize, wanted)
	default:
		return poolSize{pages: pages, context: min(wanted, pages*o.PageSize), limitsContext: pages < contextPages}, nil
	}
	return poolSize{}, noRoomForPages{err}
}

// withNeighbours adds, to an error about memory, the weights that a shared device holds.
func withNeighbours(err error, generator *loaded, rewards []*loaded) error {
	if _, pages := errors.AsType[noRoomForPages](err); !pages && !errors.Is(err, model.ErrNoRoom) {
		return err
	}
	held := []string{fmt.Sprintf("the generator (%.1f MB)", float64(generator.WeightBytes())/1e6)}
	for i, reward := range rewards {
		held = append(held, fmt.Sprintf("%s (%.1f MB)", generator.options.Rewards[i].title(), float64(reward.WeightBytes())/1e6))
	}
	return fmt.Errorf("the device holds %s, which leaves too little for %w", strings.Join(held, " and "), err)
}
