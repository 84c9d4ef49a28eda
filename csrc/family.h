/* What a family's files leave unsaid. */
#ifndef HI_FAMILY_H
#define HI_FAMILY_H

#include "config.h"

typedef struct {
    const char *name; /* general.architecture, and the prefix of its settings */

    bool rope_halves;
    bool head_norms;       /* each head of q and k is normalized */
    bool post_norms;       /* so is what attention and the FFN add to the residual stream */
    bool latent;           /* latent attention */
    bool scaled_embedding; /* by the square root of the width */
    bool raw_routing;      /* experts' weights are normalized only if the file says so */
    activation activation;

    int window_period;     /* every such layer sees all keys; 0 if none does */
    float local_rope_base; /* windowed layers have this base and no scaling; 0 if they are alike */
    int large_layers;      /* the model this deep scales attention by width / heads */

    /* For files from before these had settings. */
    int window;
    float attention_cap, logit_cap;
    bool half_turns; /* rope leaves the second half of a head alone */

    const char *refused; /* a setting that marks a variant which is laid out differently */
} family;

/* NULL past the last. */
const family *family_at(size_t index);

#endif
