package client

import (
	"context"
	"errors"
)

// Card is a model's metadata, as a penstock gives it.
type Card struct {
	Name     string `json:"name,omitzero"`
	Revision string `json:"revision,omitzero"`
	// Version is a hash of the weights and the settings, and Build the server's release.
	Version      string `json:"version,omitzero"`
	Build        string `json:"build,omitzero"`
	Architecture string `json:"architecture,omitzero"`
	Profile      string `json:"profile,omitzero"`
	KVType       string `json:"kv_dtype,omitzero"`
	Context      int    `json:"max_model_len,omitzero"`
	RewardModel  string `json:"reward_model,omitzero"`
	Device       string `json:"device,omitzero"`
	Hardware     string `json:"hardware,omitzero"`
	Replicas     int    `json:"replicas,omitzero"`
}

// Card fetches the model's metadata. It is empty if the server, or a proxy on the way, offers none.
func (c *Client) Card(ctx context.Context) (card Card, _ *Failure) {
	if c.card == nil {
		return Card{}, nil
	}
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	err := c.card(ctx, &card)
	if err == nil {
		return card, nil
	}
	if failure, answered := errors.AsType[*Failure](err); answered && (failure.Permanent || failure.Cause == causeBadReply) {
		return Card{}, nil
	}
	return Card{}, c.failure(err)
}
