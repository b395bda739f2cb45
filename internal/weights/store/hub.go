package store

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// hub asks the hub about one repository. Each method makes one attempt.
type hub struct {
	settings
	name   hubName
	client *http.Client
}

func newHub(name hubName, s settings) *hub {
	client := &http.Client{Transport: tokenTransport{s.endpoint, s.token}, CheckRedirect: checkRedirect}
	return &hub{settings: s, name: name, client: client}
}

// tokenTransport signs the requests that go to the hub itself. A header set on the request would
// follow redirects to subdomains and other ports.
type tokenTransport struct {
	endpoint *url.URL
	token    string
}

func (t tokenTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.token != "" && request.URL.Scheme == t.endpoint.Scheme && request.URL.Host == t.endpoint.Host {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+t.token)
	}
	return http.DefaultTransport.RoundTrip(request)
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	// The redirect to a large file's storage describes the file; the storage's own ETag doesn't.
	if next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse
	}
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	return nil
}

// listing is the files of one commit. A mirror may give only their names.
type listing struct {
	Commit  string       `json:"sha"`
	Private bool         `json:"private"`
	Files   []listedFile `json:"siblings"`
}

type listedFile struct {
	Name   string `json:"rfilename"`
	Size   int64  `json:"size"`
	BlobID string `json:"blobId"`
	LFS    *struct {
		Size   int64  `json:"size"`
		SHA256 string `json:"sha256"`
	} `json:"lfs"`
}

func (l listing) has(name string) bool {
	return slices.ContainsFunc(l.Files, func(file listedFile) bool { return file.Name == name })
}

func (l listing) listed(name string) (r content) {
	for _, file := range l.Files {
		if file.Name == name {
			if r = (content{file.Size, file.BlobID}); file.LFS != nil { // the blob is then only a pointer
				r = content{cmp.Or(file.LFS.Size, file.Size), file.LFS.SHA256}
			}
		}
	}
	if !isChecksum(r.Checksum) { // a gated model's is hidden from strangers
		r.Checksum = ""
	}
	return r
}

func (l listing) namedTemplates() (names []string) {
	for _, file := range l.Files {
		if name, ok := strings.CutPrefix(file.Name, templateFolder+"/"); ok && filePattern.MatchString(name) && strings.HasSuffix(name, ".jinja") {
			names = append(names, file.Name)
		}
	}
	return names
}

// commitFiles is a [source] for one commit.
type commitFiles struct {
	*hub
	listing
}

func (h *hub) list(ctx context.Context, timeout time.Duration) (listing, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	path := "/api/models/" + h.name.repo + "/revision/" + url.PathEscape(h.name.revision) + "?blobs=true"
	response, err := h.request(ctx, http.MethodGet, path, 0)
	if err != nil {
		return listing{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 64<<20))
	if err != nil {
		return listing{}, h.unreachable(err)
	}
	var files listing
	if json.Unmarshal(body, &files) != nil || !commitPattern.MatchString(files.Commit) {
		return listing{}, fmt.Errorf("%s did not answer as a Hugging Face hub does; check HF_ENDPOINT and any proxy",
			h.endpoint.Redacted())
	}
	return files, nil
}

func (h *hub) filePath(commit, name string) string {
	return "/" + h.name.repo + "/resolve/" + commit + "/" + (&url.URL{Path: name}).EscapedPath()
}

// describe prefers the listing to the headers, since a mirror may make up ETags of its own.
func (h commitFiles) describe(ctx context.Context, commit, name string) (remoteFile, error) {
	ctx, cancel := context.WithTimeout(ctx, h.metadataTimeout)
	defer cancel()
	response, err := h.request(ctx, http.MethodHead, h.filePath(commit, name), 0)
	if err != nil {
		return remoteFile{}, err
	}
	response.Body.Close()
	header := response.Header
	listed := h.listed(name)
	etag := cmp.Or(listed.Checksum, strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("ETag")), "W/"), `"`))
	size, err := strconv.ParseInt(cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length")), 10, 64)
	switch {
	case err != nil || size < 0 || !filePattern.MatchString(etag):
		return remoteFile{}, fmt.Errorf("%s gave no usable ETag and size for %s; check HF_ENDPOINT and any proxy",
			h.endpoint.Redacted(), name)
	case listed.Size > 0 && listed.Size != size:
		return remoteFile{}, fmt.Errorf("%s offers %d bytes for %s, but lists %d; check HF_ENDPOINT and any proxy",
			h.endpoint.Redacted(), size, name, listed.Size)
	case !isChecksum(etag):
		etag = opaqueETag(commit+"/"+name, size, etag)
	}
	return remoteFile{
		name: name, path: h.filePath(commit, name), etag: etag, size: size,
		mismatchRemedy: "something on the way is altering it, so check HF_ENDPOINT and any proxy",
	}, nil
}

func (h *hub) open(ctx context.Context, file remoteFile, offset int64) (io.ReadCloser, bool, error) {
	response, err := h.request(ctx, http.MethodGet, file.path, offset)
	if err != nil {
		return nil, false, err
	}
	return response.Body, response.StatusCode == http.StatusPartialContent, nil
}

// request asks for the content from offset on. A status of 400 or above becomes an error that says what to do.
func (h *hub) request(ctx context.Context, method, path string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, h.endpoint.String()+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "penstock")
	request.Header.Set("Accept-Encoding", "identity") // sizes and ranges must be the file's own
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := h.client.Do(request)
	if err != nil {
		return nil, h.unreachable(err)
	}
	if response.StatusCode >= http.StatusBadRequest {
		response.Body.Close()
		return nil, h.statusError(response)
	}
	return response, nil
}

func (h *hub) unreachable(err error) error {
	return unreachable(h.endpoint.Redacted(), "HF_ENDPOINT", err)
}

func (h *hub) statusError(response *http.Response) error {
	repo, status := h.name.repo, response.StatusCode
	page := h.endpoint.Redacted() + "/" + repo
	access := "set HF_TOKEN or run `hf auth login`"
	if h.token != "" {
		access = "check that your token (HF_TOKEN or the saved login) is valid and may read it"
	}
	switch code := response.Header.Get("X-Error-Code"); {
	case code == "GatedRepo":
		return fmt.Errorf("%s is gated: accept its terms at %s, then %s", repo, page, access)
	case code == "RevisionNotFound":
		return fmt.Errorf("%s has no branch, tag or commit %q; see %s, or leave out the @revision",
			repo, h.name.revision, page)
	case status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || status >= http.StatusInternalServerError:
		return transientError{fmt.Errorf("%s answered %s; try again later", h.endpoint.Redacted(), response.Status)}
	case response.Request.Method == http.MethodGet && strings.Contains(response.Request.URL.Path, "/api/models/"):
		// The hub does not tell strangers whether a private model exists.
		return fmt.Errorf("it is not a folder here, and %s offers no such model at revision %s (%s); "+
			"check the spelling, or if the model is private, %s",
			h.endpoint.Redacted(), h.name.revision, response.Status, access)
	default:
		return fmt.Errorf("the hub refused a file of %s (%s); see %s, and if access is restricted, %s",
			repo, response.Status, page, access)
	}
}
