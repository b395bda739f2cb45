package loader

// Arms are what can answer a request: the variants, or else the model itself.
func (m *Model) Arms() []*Model {
	if len(m.Variants) == 0 {
		return []*Model{m}
	}
	return m.Variants
}

// addBlends gives the model and each variant its own. They share the running models and the clients.
func (m *Model) addBlends() (err error) {
	for _, name := range m.Submission.VariantNames() {
		v := *m
		v.Submission, v.Variants, v.Variant, v.Share = m.Submission.As(name), nil, name, m.Submission.ShareOf(name)
		if v.Blend, err = v.blend(); err != nil {
			return err
		}
		m.Variants = append(m.Variants, &v)
	}
	m.Blend, err = m.blend()
	return err
}
